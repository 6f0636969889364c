"""The backbone's patch tokens, for whole scenes and for crops of boxes: cached, or computed.

Tokens are turned by a fixed rotation, which spreads their few large values, and then kept in
four bits each. A cached and a computed token are the same bytes.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from labelclean.arrays import Floats, Pixels
from labelclean.boxes import shapes
from labelclean.boxes.forecast import Forecast
from labelclean.dataset.contents import Content
from labelclean.dataset.crops import window
from labelclean.dataset.images import Rendering, UnreadableImageError, scene
from labelclean.probe.backbones import Backbone
from labelclean.probe.precision import settle_precision
from labelclean.runtime.cache import Cache
from labelclean.runtime.observer import Observer
from labelclean.settings import EmbedOptions

if TYPE_CHECKING:
    from labelclean.probe.inference import Inference

PATCH_PX, CROP_CELLS = 14, 7
# Middle blocks know where an object's edges are, and late ones know what it is.
_SCENE_BLOCKS, _CROP_BLOCKS = (6, 9), (6, 12)
_TILE_CELLS, _TILE_MARGIN = 30, 1
_CROP_CONTEXT = 0.8  # added to each of a box's sides, in units of its size
_LEVELS_PER_DEVIATION = 3
_TOKENS_PER_QUERY, _BYTES_PER_TOKEN = 200_000, 400

Codes = Pixels  # (..., values / 2 + 2) bytes for each token: two values to a byte, then a scale


class _Job(NamedTuple):
    """Some pictures of one file. `compute` takes the positions of those that are not cached."""

    file: Content
    keys: list[bytes]
    tokens: int
    compute: Callable[[Image.Image, list[int]], list[Codes]]


class TokenSource:
    """Streams tokens in the order asked for. A file that does not decode gives None."""

    def __init__(
        self, backbone: Backbone, rendering: Rendering, options: EmbedOptions, observer: Observer
    ) -> None:
        self._backbone, self._rendering = backbone, rendering
        self._options, self._observer = options, observer
        self._forecast = Forecast(0, 0, observer)
        self._networks: dict[tuple[int, ...], Inference] = {}
        precision = settle_precision(backbone, options, observer)
        self._settings = [backbone.name, backbone.weights_sha256, rendering.bands, precision]

    def expect(self, cells: int, crops: int) -> None:
        """Announce the work to come, so that the user can be told how long it will take."""
        work = cells * _SCENE_BLOCKS[-1] + crops * CROP_CELLS**2 * _CROP_BLOCKS[-1]
        stored = (cells + crops * CROP_CELLS**2) * _BYTES_PER_TOKEN
        self._forecast = Forecast(work, stored, self._observer)

    def scenes(
        self, files: Iterable[Content], grids: Iterable[Sequence[int]]
    ) -> Iterator[Codes | None]:
        """Yield each scene's (rows, columns, ...) tokens, given its columns and rows."""

        def job(file: Content, columns: int, rows: int) -> _Job:
            key = self._key(file, np.array([columns, rows]))
            return _Job(
                file, [key], rows * columns, lambda image, _: [self._tiled(image, columns, rows)]
            )

        sized = [
            (file, int(grid[0]), int(grid[1])) for file, grid in zip(files, grids, strict=True)
        ]
        found = self._stream((job(*each) for each in sized), _SCENE_BLOCKS)
        for (_, columns, rows), codes in zip(sized, found, strict=True):
            yield None if codes is None else codes.reshape(rows, columns, -1)

    def crops(self, files: Iterable[Content], boxes: Iterable[Floats]) -> Iterator[Codes | None]:
        """Yield the (n, cells, ...) tokens of each scene's n boxes, of which there are some."""

        def job(file: Content, own: Floats) -> _Job:
            own = own.round(3) + 0.0
            keys, tokens = [self._key(file, box) for box in own], len(own) * CROP_CELLS**2
            return _Job(file, keys, tokens, lambda image, rows: self._cropped(image, own[rows]))

        for codes in self._stream(map(job, files, boxes, strict=True), _CROP_BLOCKS):
            yield None if codes is None else codes.reshape(len(codes), CROP_CELLS**2, -1)

    def cache(self, kind: str, *settings: object) -> Cache:
        """Open a store for something that follows from these tokens."""
        return Cache(self._options.cache_dir, kind, [*self._settings, *settings], self._observer)

    def _key(self, file: Content, place: Floats) -> bytes:
        scaling = list(self._rendering.pixel_range or ()) * file.may_be_deep
        return file.file_digest + np.array([*place, *scaling], dtype="<f8").tobytes()

    def _stream(self, jobs: Iterator[_Job], blocks: tuple[int, ...]) -> Iterator[Codes | None]:
        with self.cache("tokens", blocks) as store:
            while chunk := _next_few(jobs):
                known = dict(store.fetch([key for job in chunk for key in job.keys]))
                absent = [[n for n, key in enumerate(j.keys) if key not in known] for j in chunk]
                work = [(job, rows) for job, rows in zip(chunk, absent, strict=True) if rows]
                computed = self._network(blocks).map(self._compute, work) if work else iter(())
                for job, rows in zip(chunk, absent, strict=True):
                    if rows:
                        entries = next(computed)
                        store.store(entries)
                        known.update(entries)
                    self._forecast.advance(job.tokens * blocks[-1], was_cached=not rows)
                    values = [known.get(key, b"") for key in job.keys]
                    codes = np.frombuffer(b"".join(values), dtype=np.uint8)
                    yield codes.reshape(len(values), -1) if all(values) else None
                next(computed, None)

    def _compute(self, work: tuple[_Job, list[int]]) -> list[tuple[bytes, bytes]]:
        job, rows = work
        try:
            with scene(job.file.read(), job.file.file, self._rendering) as image:
                codes = job.compute(image, rows)
        except UnreadableImageError:
            return []
        return [(job.keys[row], own.tobytes()) for row, own in zip(rows, codes, strict=True)]

    def _network(self, blocks: tuple[int, ...]) -> Inference:
        from labelclean.probe.inference import Inference

        if blocks not in self._networks:
            self._networks[blocks] = Inference(
                self._backbone, self._options, self._observer, blocks
            )
        return self._networks[blocks]

    def _tiled(self, image: Image.Image, columns: int, rows: int) -> Codes:
        """Embed a scene tile by tile, since attention costs the square of a picture's area."""
        cell = np.array(image.size) / (columns, rows)
        strips = []
        for top, bottom, kept_rows in _tiles(rows):
            tiles = []
            for left, right, kept_columns in _tiles(columns):
                x0, y0, x1, y1 = np.minimum(
                    np.tile(cell, 2) * (left, top, right, bottom), image.size * 2
                )
                size = ((right - left) * PATCH_PX, (bottom - top) * PATCH_PX)
                tile = image.resize(size, Image.Resampling.BICUBIC, (x0, y0, x1, y1))
                tokens = self._network(_SCENE_BLOCKS)(np.asarray(tile)[None])[0]
                tiles.append(_encode(tokens[kept_rows, kept_columns]))
            strips.append(np.concatenate(tiles, axis=1))
        return np.concatenate(strips)

    def _cropped(self, image: Image.Image, boxes: Floats) -> list[Codes]:
        network, codes = self._network(_CROP_BLOCKS), []
        for start in range(0, len(boxes), network.batch_size):
            batch = boxes[start : start + network.batch_size]
            pictures = [
                window(image, box[:2], extent, box[4], CROP_CELLS * PATCH_PX)
                for box, extent in zip(batch, crop_extents(batch), strict=True)
            ]
            codes += list(_encode(network(np.stack([np.asarray(each) for each in pictures]))))
        return codes


def _next_few(jobs: Iterator[_Job]) -> list[_Job]:
    taken, tokens = [], 0
    while tokens < _TOKENS_PER_QUERY and (job := next(jobs, None)):
        taken.append(job)
        tokens += job.tokens
    return taken


def crop_extents(boxes: Floats) -> Floats:
    """Return the (n, 2) sides of the part of the scene that each box's crop shows."""
    return boxes[:, 2:4] + _CROP_CONTEXT * shapes.sizes(boxes)[:, None]


def _tiles(cells: int) -> Iterator[tuple[int, int, slice]]:
    """Cut a side evenly. Yield each tile's start and end, and the part that is not its margin."""
    edges = np.linspace(0, cells, math.ceil(cells / _TILE_CELLS) + 1).round().astype(int).tolist()
    for first, last in pairwise(edges):
        start, end = max(0, first - _TILE_MARGIN), min(cells, last + _TILE_MARGIN)
        yield start, end, slice(first - start, last - start)


def _encode(tokens: Floats) -> Codes:
    width = tokens.shape[-1] // 2
    values = _rotated(tokens.reshape(-1, width)).reshape(tokens.shape)
    step = np.sqrt(np.mean(values**2, axis=-1, keepdims=True)) / _LEVELS_PER_DEVIATION + 1e-4
    levels = np.clip(values / step + 8, 0, 15).astype(np.uint8)
    packed = levels[..., :width] << 4 | levels[..., width:]
    return np.concatenate([packed, step.astype("<f2").view(np.uint8)], axis=-1)


def decode(codes: Codes) -> Floats:
    """Return the (..., values) tokens that were encoded."""
    packed, step = codes[..., :-2], codes[..., -2:].copy().view("<f2").astype(np.float32)
    values = np.concatenate([packed >> 4, packed & 15], axis=-1).astype(np.float32)
    values -= 7.5
    values *= step
    return values


def _rotated(tokens: Floats) -> Floats:
    """A cosine transform of values whose signs are scrambled.

    It is in double precision, so that rounding does not make a token's code depend on its batch.
    """
    from scipy.fft import dct

    signs = 1.0 - 2 * (np.arange(tokens.shape[1]) ** 2 * 0.6180339887 % 1 < 0.5)
    return np.asarray(dct(tokens * signs, norm="ortho", overwrite_x=True), dtype=np.float32)
