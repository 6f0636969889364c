"""Small patches that can be recognised after an image is cropped, turned, flipped or brightened."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from labelclean.arrays import Floats, Mask, Pixels
from labelclean.copies import imaging

Keypoints = NDArray[np.void]
Points = NDArray[np.complexfloating[Any, Any]]  # x + iy

_COUNT_BY_SCALE = {1.8: 12, 2.3: 12, 2.9: 10, 3.7: 6}
_RINGS, _SPOKES = np.array([1.2, 2.4, 3.6], dtype=np.float32), 12  # the radii are in scales
_DIRECTIONS = np.exp(2j * np.pi * np.arange(_SPOKES) / _SPOKES).astype(np.complex64)
# Nearly every patch has a slope across it, so the finer harmonics of a ring tell more.
_HARMONIC_WEIGHTS = np.array([0.6, 0.6, 1, 1.5, 1.8, 1.8, 0], dtype=np.float32)
_MARGIN = 2  # in scales, from the image's edge
_FAINTEST = 1e-6

COUNT, WIDTH, LENGTH = sum(_COUNT_BY_SCALE.values()), len(_RINGS) * _SPOKES, 127
# `axis` is a patch's own x axis, as long as its scale. An absent keypoint has a zero descriptor.
KEYPOINT = np.dtype(
    [("place", "<c8"), ("axis", "<c8"), ("mirrored", "?"), ("descriptor", "i1", WIDTH)]
)


def describe(images: Pixels) -> Keypoints:
    """Return (n, COUNT) keypoints of (n, SIDE, SIDE) images."""
    mask = imaging.content(images)
    filled = imaging.filled(images, mask)
    levels = []
    for scale, count in _COUNT_BY_SCALE.items():
        inside = np.abs(imaging.centres(2)) < imaging.SIDE / 2 - _MARGIN * scale
        allowed = (imaging.blur(mask, scale, 2) > 0.9) & inside & inside[:, None]
        places, present = _blobs(imaging.blur(filled, scale, 2), allowed, count)
        levels.append(_patches(imaging.blur(filled, 0.7 * scale), places, scale))
        levels[-1]["descriptor"][~present] = 0
    return np.hstack(levels)


def _blobs(smooth: Floats, allowed: Mask, count: int) -> tuple[Points, Mask]:
    """Find the strongest blobs and saddles. The Hessian's determinant ignores straight edges."""
    slope, twice = smooth[:, :, 2:] - smooth[:, :, :-2], 2 * smooth[:, 1:-1, 1:-1]
    xx = smooth[:, 1:-1, 2:] + smooth[:, 1:-1, :-2] - twice
    yy = smooth[:, 2:, 1:-1] + smooth[:, :-2, 1:-1] - twice
    strength = np.abs(xx * yy - ((slope[:, 2:] - slope[:, :-2]) / 4) ** 2)
    rows = np.maximum(np.maximum(strength[:, 2:], strength[:, :-2]), strength[:, 1:-1])
    highest = np.maximum(np.maximum(rows[..., 2:], rows[..., :-2]), rows[..., 1:-1])
    is_peak = (strength[:, 1:-1, 1:-1] == highest) & allowed[:, 2:-2, 2:-2]
    best = np.argsort(-(highest * is_peak).reshape(len(smooth), -1), axis=1)[:, :count]
    image, (y, x) = np.arange(len(smooth))[:, None], np.divmod(best, highest.shape[2])

    def towards_peak(down: int, across: int) -> Floats:
        """Fit a parabola to three samples, which lie two pixels apart."""
        before, at, after = (
            strength[image, y + 1 + n * down, x + 1 + n * across] for n in (-1, 0, 1)
        )
        return np.asarray((after - before) / (np.abs(2 * at - before - after) + _FAINTEST))

    centres = imaging.centres(2)[2:]
    places = centres[x] + towards_peak(0, 1) + 1j * (centres[y] + towards_peak(1, 0))
    present = is_peak[image, y, x] & (highest[image, y, x] > _FAINTEST)
    return np.where(present, places, 0), present


def _patches(smooth: Floats, places: Points, scale: float) -> Keypoints:
    """Sample rings around each place, turned and mirrored to an orientation of the patch's own."""
    offsets = (scale * _RINGS[:, None] * _DIRECTIONS).ravel()
    points = (places[..., None] + offsets).reshape(len(places), -1)
    rings = imaging.sample(smooth, points.real, points.imag).reshape(*places.shape, -1, _SPOKES)
    spectrum = np.fft.rfft(rings - rings.mean(axis=(2, 3), keepdims=True))
    angle = -np.angle(spectrum[..., 1].sum(axis=2))  # towards the brighter side
    harmonics = np.arange(len(_HARMONIC_WEIGHTS), dtype=np.float32)
    spectrum *= _HARMONIC_WEIGHTS * np.exp(1j * angle[..., None, None] * harmonics)
    mirrored = spectrum[..., 2].imag.sum(axis=2) < 0
    spectrum[mirrored] = spectrum[mirrored].conj()
    values = np.fft.irfft(spectrum).reshape(*places.shape, WIDTH)
    values /= np.linalg.norm(values, axis=2, keepdims=True) + _FAINTEST
    keypoints = np.zeros(places.shape, dtype=KEYPOINT)
    keypoints["place"], keypoints["axis"] = places, scale * np.exp(1j * angle)
    keypoints["mirrored"], keypoints["descriptor"] = mirrored, (LENGTH * values).round()
    return keypoints
