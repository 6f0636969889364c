"""Decisions that paint a part of a mask."""

from collections.abc import Mapping, Sequence

import numpy as np

from labelclean.arrays import Names
from labelclean.dataset.box_cells import box_in
from labelclean.dataset.box_edits import Addition
from labelclean.dataset.images import shape_of
from labelclean.dataset.regions import area_in
from labelclean.dataset.table import Dataset, Item
from labelclean.formats.masks.maps import RegionMaps
from labelclean.rules.decisions import Decision

_CARRIED_SHARE = 0.9


def regions_to_add(
    dataset: Dataset, labels: Names, on_places: Mapping[Item, Sequence[Decision]]
) -> list[Addition]:
    """Return the parts that the masks do not have yet, given the labels as they are decided."""
    maps, names, added = RegionMaps(dataset), np.append(labels, ""), []
    for (image, _), made in on_places.items():
        wanted = [
            Addition(image, each.new_label, box_in(each.new_box), each.pixels)
            for each in made
            if each.decision == "add"
        ]
        if wanted and (shape := shape_of(dataset.image_files[image])):
            rows = maps.rows(image, shape.upright)
            for addition in wanted:
                under = names[area_in(addition.corners, addition.pixels, shape.upright).read(rows)]
                # Crumbs that are too small to be regions have no annotation to show for it.
                known = under[under != ""] if dataset.has_mask_files else under
                if not len(known) or (known == addition.label).mean() < _CARRIED_SHARE:
                    added.append(addition)
    return added
