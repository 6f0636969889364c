"""How each tool's format is written and patched."""

from labelclean.formats.annotators import (
    cvat,
    cvat_patch,
    label_studio,
    label_studio_patch,
    labelme,
)
from labelclean.formats.objects import Writer

# A mark of `ignore` is read and written, but neither the tools nor their converters heed it. So
# it is not among what they keep, and a wrong label gets the more probable class instead.
_SHAPES = frozenset({"oriented", "polygon"})

WRITERS = {
    "cvat": Writer(cvat.image_folder, cvat.write, cvat_patch.patch, _SHAPES | {"difficult"}),
    "label-studio": Writer(
        label_studio.image_folder, label_studio.write, label_studio_patch.patch, _SHAPES
    ),
    "labelme": Writer(labelme.image_folder, labelme.write, labelme.patch, _SHAPES | {"difficult"}),
}
# For datasets that label whole images.
TAG_WRITERS = {
    "cvat": cvat.write_tagged,
    "label-studio": label_studio.write_tagged,
    "labelme": labelme.write_tagged,
}
