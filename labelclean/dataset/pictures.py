"""Every sample as a square picture, whether it is an image or an object."""

from collections.abc import Callable, Iterator

import numpy as np

from labelclean.arrays import Pixels
from labelclean.dataset.contents import Content
from labelclean.dataset.crops import crops
from labelclean.dataset.images import Rendering, UnreadableImageError, render, scene
from labelclean.runtime.parallel import core_count, stream

Picture = tuple[int, Pixels | str]  # a position, with its pixels or why there are none

# Whole images are small jobs, so several go to a thread at once.
_IMAGES_PER_JOB = 8


def pictures(
    contents: list[Content],
    side: int,
    rendering: Rendering,
    square: bool = True,
    render_whole: Callable[[Content], Pixels] | None = None,
) -> Iterator[Picture]:
    """Yield a picture for every sample, file by file. Each file is decoded once.

    Unless `square`, a whole image keeps its proportions. `render_whole` takes the place of
    `render` for whole images, and is called on other threads.
    """
    files: dict[bytes, list[int]] = {}
    for position, content in enumerate(contents):
        if content.fault:
            yield position, content.fault
        else:
            files.setdefault(content.file_digest, []).append(position)

    def plainly(image: Content) -> Pixels:
        return render(image.read(), image.file, side, rendering, square)

    def decode(positions: list[int]) -> list[Picture]:
        first = contents[positions[0]]
        try:
            if first.corners is None:
                pixels = (render_whole or plainly)(first)
                return [(position, pixels) for position in positions]
            corners = np.array([contents[position].corners for position in positions])
            with scene(first.read(), first.file, rendering) as image:
                return list(zip(positions, crops(image, corners, side), strict=True))
        except UnreadableImageError as error:
            return [(position, str(error)) for position in positions]

    groups = list(files.values())
    step = _IMAGES_PER_JOB if all(contents[g[0]].corners is None for g in groups) else 1
    jobs = (groups[start : start + step] for start in range(0, len(groups), step))
    for finished in stream(lambda job: [p for g in job for p in decode(g)], jobs, core_count()):
        yield from finished
