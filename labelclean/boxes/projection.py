"""Reducing tokens to their principal components."""

from collections.abc import Sequence

import numpy as np

from labelclean.arrays import Floats
from labelclean.boxes.tokens import Codes, decode

_MOST_TOKENS = 20_000
# 0 would keep the components' own spread, and 1 would make them all equal.
_WHITENING = 0.5


class Projection:
    """The leading components of some tokens, strongest first, with a variance of about one."""

    def __init__(self, samples: Sequence[Codes], width: int) -> None:
        codes = np.concatenate([each.reshape(-1, each.shape[-1]) for each in samples])
        tokens = decode(codes[:: 1 + len(codes) // _MOST_TOKENS])
        mean = tokens.mean(axis=0)
        tokens -= mean
        variances, axes = np.linalg.eigh((tokens.T @ tokens).astype(float) / len(tokens))
        variances, axes = variances[::-1][:width].clip(min=1e-9), axes[:, ::-1][:, :width]
        axes *= np.sign(axes.T @ np.cos(np.arange(len(axes))))  # their signs are arbitrary
        gains = variances ** (-_WHITENING / 2)
        gains /= np.sqrt(np.mean(variances * gains**2))
        self._axes = np.pad(axes * gains, ((0, 0), (0, width - len(gains)))).astype(np.float32)
        self._offset = mean @ self._axes

    def __call__(self, codes: Codes) -> Floats:
        reduced = decode(codes.reshape(-1, codes.shape[-1])) @ self._axes - self._offset
        return np.asarray(reduced.reshape(*codes.shape[:-1], -1))
