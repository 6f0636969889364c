"""Images that cannot be read, and files without their partners."""

import os
from collections.abc import Iterator

import numpy as np

from labelclean.dataset.codecs import lacks_codec
from labelclean.dataset.images import may_be_sound
from labelclean.rules.identity import stray_keys
from labelclean.rules.problem import Problem, Remove
from labelclean.rules.rule import NOT_APPLICABLE, Context, Rule
from labelclean.wording import sentence


def unreadable_images(context: Context) -> Iterator[Problem]:
    dataset = context.dataset
    for image in np.flatnonzero(context.image_faults != "").tolist():
        fault, item = context.image_faults[image], dataset.image_item(image)
        fix = None if may_be_sound(fault) else Remove()
        yield Problem(
            "unreadable-image", sentence(fault), item, fix=fix, sure=not lacks_codec(fault)
        )
    for file in dataset.imageless:
        key = os.path.basename(file)
        yield Problem(
            "unreadable-image", f"This {_noun(context)} has no image.", key=key, file=file
        )


def missing_label_files(context: Context) -> Iterator[Problem]:
    """YOLO reads such an image as a scene without objects. The other formats leave it out."""
    dataset, message = context.dataset, f"The image has no {_noun(context)}."
    scenes = dataset.images_by_file() if dataset.unannotated else {}
    keys = stray_keys(dataset)
    for file in dataset.unannotated:
        scene = dataset.image_item(scenes[file]) if file in scenes else None
        yield Problem("missing-label-file", message, scene, key=keys[file], file=file)


def _noun(context: Context) -> str:
    return "mask" if context.dataset.has_mask_files else "label file"


def _without_label_files(context: Context) -> str:
    dataset = context.dataset
    return NOT_APPLICABLE * (
        not dataset.has_objects or dataset.format.startswith(("manifest", "coco"))
    )


RULES = (
    Rule(
        name="unreadable-image",
        severity="error",
        description="An image is missing, or cannot be decoded.",
        advice="Restore these images, or drop them. Delete a label file that has no image.",
        find=unreadable_images,
        needs=("pixels",),
        skip=lambda context: "" if context.were_decoded else "the images are not used",
        fixed_by_default=True,
        with_judgement="runs",
    ),
    Rule(
        name="missing-label-file",
        severity="error",
        description="An image has no label file.",
        advice="Label these images, or give each an empty label file if it shows no object.",
        find=missing_label_files,
        skip=_without_label_files,
    ),
)
