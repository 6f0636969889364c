"""Following boxes from a scene into its copies."""

import numpy as np
import pandas as pd

from labelclean.arrays import Ints, components, rows_by
from labelclean.copies.alignment import ORIENTATIONS
from labelclean.copies.comparison import Kind
from labelclean.copies.imaging import SIDE
from labelclean.copies.result import Copies
from labelclean.dataset.contents import image_sizes
from labelclean.dataset.table import Dataset
from labelclean.runtime.observer import Observer

# Two boxes are one object if their centres are this near: a share of the scene, and, where the
# copy's edge may have cut one, a share of the smaller box.
_NEAR_IN_SCENE, _NEAR_IN_BOX = 0.005, 0.2


def same_objects(copies: Copies, dataset: Dataset) -> Ints:
    """Give one number to the boxes of one object in copies of a scene. `copies` is by image."""
    from scipy.spatial import KDTree

    scenes, copies = pd.Series(dataset.image_of), copies.select(dataset.image_of)
    copied = scenes.groupby(copies.groups(Kind.AUGMENTED)).transform("nunique").to_numpy() > 1
    boxed = np.flatnonzero(copied & ~dataset.ignored)
    sizes = image_sizes([dataset.files[row] for row in boxed], Observer())
    corners = dataset.corners[boxed] / sizes[:, None]
    usable = np.isfinite(corners).all(axis=(1, 2))
    boxed, corners = boxed[usable], corners[usable]
    centres = (corners.mean(axis=1) - 0.5) * SIDE
    reach = _NEAR_IN_BOX * SIDE * np.ptp(corners, axis=1).min(axis=1)

    # The boxes of each scene. Scenes with the same bytes are linked to the first of them.
    numbers, names = pd.factorize(scenes[boxed])
    boxes = rows_by(numbers, len(names))
    first_scene: dict[int, Ints] = {}
    links = []
    for own in boxes:
        first = first_scene.setdefault(int(copies.image_of[boxed[own[0]]]), own)
        if first is not own:
            links.append((own, first, ORIENTATIONS[0], False))
    for link in copies.links[copies.links["kind"] <= Kind.AUGMENTED]:
        a, b = link["images"].tolist()
        if a in first_scene and b in first_scene:
            links.append(
                (first_scene[a], first_scene[b], link["transform"], link["kind"] > Kind.WHOLE)
            )

    pairs = [np.zeros((2, 0), dtype=np.int64)]
    for ours, theirs, transform, may_be_cut in links:
        moved = centres[ours] @ transform[:, :2].T + transform[:, 2]
        distances, nearest = KDTree(centres[theirs]).query(moved)
        # Boxes that nest may share a centre, so only a mutual choice counts.
        mutual = KDTree(moved).query(centres[theirs])[1][nearest] == np.arange(len(ours))
        slack = may_be_cut * np.minimum(reach[ours], reach[theirs[nearest]])
        same = mutual & (distances < _NEAR_IN_SCENE * SIDE + slack)
        pairs.append(boxed[np.stack([ours[same], theirs[nearest[same]]])])
    return components(len(dataset), *np.hstack(pairs))
