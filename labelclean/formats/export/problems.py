"""The images that need work, as tasks for an annotation tool."""

import os
from collections.abc import Sequence

from labelclean.dataset.contents import Content
from labelclean.dataset.images import Rendering, UnreadableImageError, scene
from labelclean.errors import InputError
from labelclean.formats.annotators import cvat_tasks, label_studio_tasks
from labelclean.formats.annotators.entries import RECORD
from labelclean.formats.annotators.tasks import NO_CLASS, REMOVE, Sent, Tool
from labelclean.formats.export.files import ExportFolder, UniqueNames, safe_name
from labelclean.wording import listing

TOOLS = {"cvat": cvat_tasks.TOOL, "label-studio": label_studio_tasks.TOOL}

_SHOWN_BY_BROWSERS = (".jpg", ".jpeg", ".png", ".webp", ".bmp")


def write_problems(
    images: Sequence[tuple[Content, Sent]],
    classes: Sequence[str],
    rendering: Rendering,
    tool: Tool,
    target: ExportFolder,
) -> list[Sent]:
    """Write the images and the tool's files. Returns what was written."""
    if taken := sorted({RECORD, REMOVE, NO_CLASS} & set(classes)):
        raise InputError(f"--only-problems needs the name {listing(taken)}. Rename that class.")
    names, placed = UniqueNames(), []
    with target.observer.progress("Writing images", len(images)) as advance:
        for content, sent in images:
            stem, suffix = os.path.splitext(os.path.basename(content.file))
            name = f"images/{names.claim(safe_name(stem))}"
            try:
                placed.append((_place(content, name, suffix, rendering, target), sent))
            except UnreadableImageError:
                target.lose("images cannot be read, and are left out", [sent.path])
            advance(1)
    for name, text in tool.write(placed, classes) if placed else ():
        target.write(name, text.encode())
    return [sent for _, sent in placed]


def _place(
    content: Content, name: str, suffix: str, rendering: Rendering, target: ExportFolder
) -> str:
    """Any image that a browser cannot show becomes a PNG, of the pixels that were judged."""
    with scene(content.read(), content.file, rendering) as image:  # a damaged one stops an upload
        if content.may_be_deep or suffix.lower() not in _SHOWN_BY_BROWSERS:
            image.save(target.path(f"{name}.png"), compress_level=1)
            return f"{name}.png"
    target.place(content.file, name + suffix)
    return name + suffix
