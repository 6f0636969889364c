"""Deciding, from their pixels, how two images are related."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from labelclean.arrays import Floats, Ints, Mask, components
from labelclean.copies import alignment, colours, imaging
from labelclean.copies.imaging import SIDE, blur, blur_within, correlation, dot
from labelclean.copies.prints import Prints


class Kind(IntEnum):
    """How two images are related, from the closest to the loosest."""

    EXACT = 0  # the same bytes
    RESAVED = 1  # resized, recompressed, flipped or turned by quarters
    WHOLE = 2  # also brightened: the loosest kind that still shows the whole picture
    AUGMENTED = 3  # also cropped, turned, sheared or tinted
    OVERLAP = 4  # they share a scene, as tiles and video frames do, or look very much alike
    POSSIBLE = 5  # too faint or too changed to tell; held out together, and never reported
    NONE = 6


Links = NDArray[np.void]
LINK = np.dtype(
    [
        ("images", "<i8", 2),
        ("transform", "<f4", (2, 3)),  # from the first image's print to the second's
        ("named", "?"),  # their names say that they are copies
        ("same_colours", "?"),  # their colour grids agree within rounding
        ("kind", "u1"),
        ("evidence", "<f4"),
        ("unexplained", "<f4"),  # the share of the detail that differs by more than noise
        ("shared", "<f4"),  # the share of the wider view that the other image shows too
    ]
)

_WORTH_ALIGNING = 0.55  # the textures' correlation under the rough transform
# Evidence is Fisher's z of the fine detail's correlation, times the root of the textured area.
_EVIDENCE_OF_LIKENESS, _EVIDENCE_OF_OVERLAP, _EVIDENCE_OF_COPY = 0.45, 0.8, 0.9
_EVIDENCE_DESPITE_SHADING = 2.5
# A camera that moves changes the detail by more than resampling and compression do.
_MOST_UNEXPLAINED, _NOISE_ENERGY = 0.015, 0.3
# A small image's print is enlarged, and so is its noise. That is allowed for in holding out,
# but an error takes the same agreement at any size.
_NOISY_BELOW_PIXELS, _NOISIEST = 84**2, 7
# Tiles and panning frames only slide. A copy is turned or scaled by more than this.
_SLIDING_WITHIN = 0.03
_LEAST_OF_WIDER, _LEAST_OF_NARROWER = 0.4, 0.7
_LEAST_TEXTURED = 0.4  # any plain triangle is a turned and sheared copy of any other
# Two stretches of sea share a colour. Only copies also share their faint pattern, though with
# eight orientations to choose from, chance matches come closer.
_SAME_PATTERN, _SAME_PATTERN_IF_TURNED = 0.65, 0.98
# In grey levels. One spot may differ more in a noisy copy, and where brightening has clipped it.
_MOST_SPOT, _SPOT_PER_NOISE, _SPOT_PER_CHANGE = 4, 8, 0.6
_MOST_TINT, _MOST_SHADING, _SHADING_PER_CHANGE = 3, 0.25, 0.15
_LEAST_CHANGE, _LEAST_TINT = 10, 1  # that would explain other shading
# Among look-alikes, a copy's evidence lies this many deviations above theirs, or is near perfect.
_FEWEST_LOOK_ALIKES, _ALIKE_SHARE, _STANDING_OUT, _NEAR_PERFECT = 3, 0.6, 3, 2.9


class _Side(NamedTuple):
    """One image of each pair."""

    grey: Floats
    mask: Floats
    texture: Floats
    colours: Floats

    @staticmethod
    def of(prints: Prints) -> _Side:
        grey, mask = prints["grey"].astype(np.float32), imaging.content(prints["grey"])
        return _Side(grey, mask, alignment.texture(grey, mask), prints["colours"])

    def select(self, chosen: Mask | Ints) -> _Side:
        return _Side(*(values[chosen] for values in self))


def compare(candidates: Links, prints: Prints) -> Links:
    """Return the candidates that are related, completed. `prints` is (m, 2), as their images are.

    The first image of a pair must be the wider view, whose detail both have.
    """
    # In a crowd of like images, each takes part in many pairs.
    _, first, places = np.unique(candidates["images"], return_index=True, return_inverse=True)
    sides = _Side.of(prints.ravel()[first])
    ours, theirs = sides.select(places[:, 0]), sides.select(places[:, 1])
    rough = alignment.agreement(ours.texture, theirs.texture, candidates["transform"])
    worth = (rough > _WORTH_ALIGNING) | candidates["named"] | candidates["same_colours"]
    links: Links = candidates[worth]
    ours, theirs = ours.select(worth), theirs.select(worth)
    if not len(links):
        return links
    transforms, in_place = alignment.align(ours.texture, theirs.texture, links["transform"])
    warped = imaging.warp(np.where(theirs.mask > 0, theirs.grey, np.nan), transforms)
    mask = ours.mask * ~np.isnan(warped)
    evidence, textured, unexplained = _compare_detail(
        ours.grey, np.where(mask > 0, warped, 0), mask
    )

    area, scale = mask.sum(axis=(1, 2)), np.abs(np.linalg.det(transforms[..., :2]))
    shared = area / (ours.mask.sum(axis=(1, 2)) + 1)
    of_narrower = area * scale / (theirs.mask.sum(axis=(1, 2)) + 1)
    bend = (transforms - alignment.nearest_orientation(transforms))[..., :2]
    slides = np.abs(bend).max(axis=(1, 2)) < _SLIDING_WITHIN
    same_detail = (evidence > _EVIDENCE_OF_COPY) & (unexplained < _MOST_UNEXPLAINED)
    nested = (shared > _LEAST_OF_WIDER) & (of_narrower > _LEAST_OF_NARROWER)
    intricate = textured > _LEAST_TEXTURED * area

    kinds = np.where((evidence > _EVIDENCE_OF_LIKENESS) & nested, Kind.POSSIBLE, Kind.NONE)
    kinds[evidence > _EVIDENCE_OF_OVERLAP] = Kind.OVERLAP
    kinds[same_detail & nested & intricate & ~slides & ~in_place] = Kind.AUGMENTED
    links["transform"], links["evidence"], links["shared"] = transforms, evidence, shared
    noisiness = _NOISY_BELOW_PIXELS / prints["pixel_count"][worth].min(axis=1)
    links["unexplained"] = unexplained / noisiness.clip(1, _NOISIEST)
    if in_place.any():
        both = (ours.select(in_place), theirs.select(in_place))
        closest = _compare_in_place(links[in_place], *both, same_detail[in_place])
        kinds[in_place] = np.minimum(kinds[in_place], closest)
    by_name = links["named"] & (evidence > _EVIDENCE_OF_LIKENESS) & (shared > _LEAST_OF_WIDER)
    links["kind"] = np.where(by_name, np.minimum(kinds, Kind.AUGMENTED), kinds)
    return np.asarray(links[links["kind"] != Kind.NONE])


def _compare_detail(ours: Floats, theirs: Floats, mask: Floats) -> tuple[Floats, ...]:
    """Return the evidence of a shared scene, the textured area, and the unexplained detail.

    Contrast is evened out, so that a few strong edges do not outweigh the texture between them.
    """
    fine, coarse, wide = (imaging.blurring_within(mask, sigma) for sigma in (0.9, 2, 4))
    here, there = ((fine(grey) - coarse(grey)) * mask for grey in (ours, theirs))
    even = [detail / np.sqrt(wide(detail**2) + 0.1) for detail in (here, there)]
    textured = np.minimum(dot(even[0], even[0]), dot(even[1], even[1]))
    evidence = np.arctanh(correlation(*even).clip(0, 0.999)) * np.sqrt(textured) / SIDE

    own, other, joint, cover = (blur(v, 3, 4) for v in (here**2, there**2, here * there, mask))
    energy = (own + other) / 2
    differing = (energy * (1 - joint / np.sqrt(own * other + 1e-9)) - _NOISE_ENERGY).clip(min=0)
    unexplained = dot(differing / (energy + 4), cover) / (cover.sum(axis=(1, 2)) + 1e-6)
    return evidence, textured, unexplained


def _compare_in_place(links: Links, ours: _Side, theirs: _Side, same_detail: Mask) -> Ints:
    """Tell whole-image copies from a fixed camera's frames, and from one design in two colours."""
    ways = links["transform"]
    aligned = imaging.warp(theirs.grey, ways)
    change, tint, recoloured = colours.differences(
        ours.colours, colours.turned(theirs.colours, ways)
    )
    spots = np.abs(_residual(ours.grey, aligned, 1))
    allowed = _MOST_SPOT + _SPOT_PER_NOISE * np.median(spots, (1, 2)) + _SPOT_PER_CHANGE * change
    differs = (spots.max(axis=(1, 2)) > allowed) | (recoloured & ~links["same_colours"])

    patterns = [blur(grey, 2.2, 2) for grey in (ours.grey, aligned)]
    pattern = correlation(*(each - blur(each, 8, 2) for each in patterns))
    upright = (ways == alignment.ORIENTATIONS[0]).all(axis=(1, 2))
    least = np.where(upright, _SAME_PATTERN, _SAME_PATTERN_IF_TURNED)
    resaved = links["same_colours"] & (same_detail | (pattern > least))

    # Brightening clips the highlights, so only the darker half must keep its shading.
    level = patterns[0] + colours.saturation(ours.colours, SIDE // 2)
    darker = (level <= np.median(level, axis=(1, 2), keepdims=True)).astype(np.float32)
    shades = np.abs(blur_within(_residual(ours.grey, aligned, darker), darker, 3, 2))
    shading = dot(shades, darker) / darker.sum(axis=(1, 2))
    brightened = same_detail & (shading < _MOST_SHADING) & (tint < _MOST_TINT)
    tinted = same_detail & (links["evidence"] > _EVIDENCE_DESPITE_SHADING)
    tinted &= shading < _MOST_SHADING + _SHADING_PER_CHANGE * change
    tinted &= (change > _LEAST_CHANGE) | (tint > _LEAST_TINT)
    return np.select(
        [differs, resaved, brightened, tinted],
        [Kind.NONE, Kind.RESAVED, Kind.WHOLE, Kind.AUGMENTED],
        Kind.NONE,
    )


def _residual(ours: Floats, theirs: Floats, weights: Floats | float) -> Floats:
    """Return, at every other pixel, the difference that no change of tone or sharpness explains."""
    smooth, softer, target = (
        blur(grey, sigma, 2) / 128 for grey, sigma in ((ours, 1.2), (ours, 1.8), (theirs, 1.2))
    )
    terms = np.stack([np.ones_like(smooth), smooth, smooth**2, smooth - softer], dtype=float)
    used = terms * weights
    normal = np.einsum("anij,bnij->nab", used, terms) + 1e-6 * np.eye(len(terms))
    fit = np.linalg.solve(normal, np.einsum("anij,nij->na", used, target)[..., None])[..., 0]
    return np.asarray(128 * (np.einsum("na,anij->nij", fit, terms) - target), dtype=np.float32)


def among_look_alikes(links: Links, count: int) -> Links:
    """Where different images also agree closely, keep as copies only the pairs that stand out.

    Solar cells, forms and a fixed camera's pictures share nearly all of their detail.
    """
    close = (links["shared"] > _ALIKE_SHARE) | (links["kind"] < Kind.OVERLAP)
    crowd = components(count, *links["images"][close].T)[links["images"][:, 0]]
    alike = close & (links["kind"] == Kind.OVERLAP)
    evidence = links["evidence"]
    number, total, squares = (np.bincount(crowd, alike * evidence**n)[crowd] for n in (0, 1, 2))
    mean, mean_square = total / number.clip(min=1), squares / number.clip(min=1)
    needed = mean + _STANDING_OUT * np.sqrt((mean_square - mean**2).clip(min=0))
    ordinary = (number >= _FEWEST_LOOK_ALIKES) & (evidence < needed.clip(max=_NEAR_PERFECT))
    links = links.copy()
    links["kind"][ordinary & ~links["named"] & (links["kind"] < Kind.OVERLAP)] = Kind.OVERLAP
    return links
