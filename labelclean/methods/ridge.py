"""Kernel ridge regression that scores each sample as if its own group had been left out.

The fit is linear in the targets, so after one factorisation any targets cost a matrix product.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np
from scipy.linalg import blas, lapack

from labelclean.arrays import Floats, Ints, rows_by
from labelclean.sampling import fair_sample_first
from labelclean.streaming import Rows, mapped

# From flexible to smooth. The calibration weighs them, so no single strength has to be right.
STRENGTHS = (0.03, 0.3, 3.0)

_EXACT_UP_TO = 7000
_MOST_LANDMARKS, _FEWEST_LANDMARKS = 4000, 2500
_LANDMARK_CELLS = 80_000_000  # rows times landmarks
_ROWS_PER_STEP = 4096
_JITTER = 3e-3


class _Fit(Protocol):
    """One strength. H is the matrix that maps targets to fitted values."""

    slack: Floats  # the diagonal of I - H

    def residuals(self, targets: Floats) -> Floats:
        """Return (I - H) @ targets."""

    def factor(self, rows: Ints) -> Floats:
        """Return a column for each row, from which `release` makes its block."""

    def release(self, rows: Ints, factor: Floats) -> Callable[[Floats], Floats]:
        """Return the inverse of the block of I - H on these rows."""

    def weights(self, targets: Floats) -> Floats:
        """Return what to multiply a new point's kernel values by."""


class HeldOutRidge:
    """Fits every strength on the same points."""

    def __init__(
        self,
        points: Rows,
        labels: Ints,
        groups: Ints,
        advance: Callable[[int], None] = lambda steps: None,
        strengths: tuple[float, ...] = STRENGTHS,
    ) -> None:
        squares = mapped(lambda part: np.einsum("ij,ij->i", part, part), points)
        self._variance = max(float(squares.mean()), 1e-30)
        exact = len(points) <= _EXACT_UP_TO
        self._anchors = points[:] if exact else points[_landmarks(labels)]
        kernel = self._kernel(self._anchors)
        basis = None if exact else _LandmarkBasis(kernel, points, self._kernel)
        self._fits: list[_Fit] = []
        for strength in strengths:
            self._fits.append(
                _Exact(kernel, strength) if basis is None else _Sparse(basis, strength)
            )
            advance(1)
        self._hold_out_together(groups)

    def regrouped(self, groups: Ints) -> HeldOutRidge:
        """Return the same fits, with other rows held out together."""
        other = copy.copy(self)
        other._hold_out_together(groups)
        return other

    def _hold_out_together(self, groups: Ints) -> None:
        shared = np.bincount(groups)[groups] > 1
        numbers, members = np.unique(groups[shared], return_inverse=True)
        self._groups = [np.flatnonzero(shared)[rows] for rows in rows_by(members, len(numbers))]
        self._releases = [list(_releases(fit, self._groups)) for fit in self._fits]

    def held_out(self, targets: Floats) -> Floats:
        """Return (strengths, n, classes) predictions that never saw their own group's targets."""
        centred = targets - targets.mean(axis=0)
        scores = np.empty((len(self._fits), *targets.shape), dtype=np.float32)
        for score, fit, releases in zip(scores, self._fits, self._releases, strict=True):
            residuals = fit.residuals(centred)
            score[:] = targets - residuals / fit.slack[:, None]
            for rows, release in zip(self._groups, releases, strict=True):
                score[rows] = targets[rows] - release(residuals[rows])
        return scores

    def predictor(self, targets: Floats) -> Callable[[Rows], Floats]:
        """Return what gives (strengths, m, classes) predictions for points that were not fitted."""
        mean = targets.mean(axis=0)
        weights = np.stack([fit.weights(targets - mean) for fit in self._fits])

        def predict(points: Rows) -> Floats:
            steps = range(0, len(points), _ROWS_PER_STEP)
            parts = [self._kernel(points[n : n + _ROWS_PER_STEP]) @ weights for n in steps]
            return np.asarray(np.concatenate(parts, axis=1) + mean)

        return predict

    def _kernel(self, points: Floats) -> Floats:
        """A Gaussian as wide as the data. On unit vectors it is exp(cos - 1)."""
        kernel: Floats = points @ self._anchors.T
        kernel -= np.einsum("ij,ij->i", points, points)[:, None] / 2
        kernel -= np.einsum("ij,ij->i", self._anchors, self._anchors) / 2
        kernel /= self._variance
        return np.exp(kernel, out=kernel)


def _releases(fit: _Fit, groups: Sequence[Ints]) -> Iterator[Callable[[Floats], Floats]]:
    """Factorise many small groups in one product."""
    steps = np.cumsum(list(map(len, groups)), dtype=np.int64) // _ROWS_PER_STEP
    for numbers in filter(len, rows_by(steps, int(steps.max(initial=0)) + 1)):
        batch = [groups[number] for number in numbers]
        ends = np.cumsum(list(map(len, batch)))[:-1]
        yield from map(
            fit.release,
            batch,
            np.split(fit.factor(np.concatenate(batch)), ends, axis=1),
            strict=True,
        )


def _landmarks(labels: Ints) -> Ints:
    count = int(np.clip(_LANDMARK_CELLS // len(labels), _FEWEST_LANDMARKS, _MOST_LANDMARKS))
    return fair_sample_first(labels, count)[:count]


def _inverse_root(gram: Floats, strength: float) -> Floats:
    """Return the lower triangular R for which R.T @ R inverts gram + strength * I."""
    shifted = gram.copy().T  # symmetric, and now in the order that LAPACK works on in place
    shifted[np.diag_indices_from(shifted)] += strength
    factorise, invert = lapack.get_lapack_funcs(("potrf", "trtri"), (shifted,))
    root, failed = factorise(shifted, lower=True, overwrite_a=True)
    if failed and gram.dtype != np.float64:  # rounding outweighed the ridge
        floor = -min(float(np.linalg.eigvalsh(gram.astype(np.float64))[0]), 0)
        return _inverse_root(gram.astype(np.float64), strength + floor).astype(np.float32)
    return np.asarray(invert(root, lower=True, overwrite_c=True)[0], dtype=np.float32, order="F")


def _times(root: Floats, matrix: Floats, transposed: bool = False) -> Floats:
    return np.asarray(blas.strmm(1.0, root, matrix, lower=True, trans_a=transposed))


class _Exact:
    def __init__(self, kernel: Floats, strength: float) -> None:
        self._root, self._strength = _inverse_root(kernel, strength), strength
        self.slack: Floats = strength * np.einsum("ij,ij->j", self._root, self._root)

    def residuals(self, targets: Floats) -> Floats:
        return self._strength * self.weights(targets)

    def factor(self, rows: Ints) -> Floats:
        return self._root[:, rows]

    def release(self, rows: Ints, factor: Floats) -> Callable[[Floats], Floats]:
        return np.linalg.inv(self._strength * (factor.T @ factor)).__matmul__

    def weights(self, targets: Floats) -> Floats:
        return _times(self._root, _times(self._root, targets), transposed=True)


class _LandmarkBasis:
    """Nyström coordinates, whose inner products approximate the kernel."""

    def __init__(self, kernel: Floats, points: Rows, kernel_of: Callable[[Floats], Floats]) -> None:
        self.whitener = _inverse_root(kernel, _JITTER)
        self.coordinates = np.empty((len(points), len(kernel)), dtype=np.float32)
        self.gram = np.zeros(kernel.shape)
        for start in range(0, len(points), _ROWS_PER_STEP):
            step = _times(self.whitener, kernel_of(points[start : start + _ROWS_PER_STEP]).T)
            self.coordinates[start : start + _ROWS_PER_STEP] = step.T
            self.gram += step @ step.T


class _Sparse:
    def __init__(self, basis: _LandmarkBasis, strength: float) -> None:
        self._basis, self._root = basis, _inverse_root(basis.gram, strength)
        starts = range(0, len(basis.coordinates), _ROWS_PER_STEP)
        parts = (self.factor(slice(start, start + _ROWS_PER_STEP)) for start in starts)
        leverage = np.concatenate([np.einsum("ij,ij->j", part, part) for part in parts])
        self.slack: Floats = np.maximum(1 - leverage, 1e-3)

    def factor(self, rows: Ints | slice) -> Floats:
        """Return the U for which U.T @ U is the block of H on these rows."""
        return _times(self._root, self._basis.coordinates[rows].T)

    def _solve(self, targets: Floats) -> Floats:
        moments = self._basis.coordinates.T @ targets
        return _times(self._root, _times(self._root, moments), transposed=True)

    def residuals(self, targets: Floats) -> Floats:
        return targets - self._basis.coordinates @ self._solve(targets)

    def release(self, rows: Ints, factor: Floats) -> Callable[[Floats], Floats]:
        factor = factor.astype(np.float64)
        if len(rows) <= len(factor):
            inverse = np.linalg.inv(np.eye(len(rows)) - factor.T @ factor)
            return inverse.astype(np.float32).__matmul__
        # For a group larger than the basis, Woodbury's identity gives the smaller inverse.
        inner = np.linalg.inv(np.eye(len(factor)) - factor @ factor.T)
        middle = (self._root.T @ inner @ self._root).astype(np.float32)

        def release(residuals: Floats) -> Floats:
            coordinates = self._basis.coordinates[rows]
            return residuals + coordinates @ (middle @ (coordinates.T @ residuals))

        return release

    def weights(self, targets: Floats) -> Floats:
        return _times(self._basis.whitener, self._solve(targets), transposed=True)
