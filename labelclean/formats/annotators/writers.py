"""How each tool's format is written and patched."""

from labelclean.formats.annotators import (
    cvat,
    cvat_patch,
    label_studio,
    label_studio_patch,
    labelme,
)
from labelclean.formats.objects import UNHEEDED_IGNORE, Writer
from labelclean.formats.xml_tree import legal

_SHAPES = frozenset({"oriented", "polygon"})
_MARKED = _SHAPES | {"difficult", "ignore", UNHEEDED_IGNORE}

WRITERS = {
    "cvat": Writer(cvat.image_folder, cvat.write, cvat_patch.patch, _MARKED, spelling=legal),
    "label-studio": Writer(
        label_studio.image_folder,
        label_studio.write,
        label_studio_patch.patch,
        _SHAPES,
        spelling=legal,
    ),
    "labelme": Writer(labelme.image_folder, labelme.write, labelme.patch, _MARKED),
}
# For datasets that label whole images.
TAG_WRITERS = {
    "cvat": cvat.write_tagged,
    "label-studio": label_studio.write_tagged,
    "labelme": labelme.write_tagged,
}
