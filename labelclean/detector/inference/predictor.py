"""Running one checkpoint, or several together, over image files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from labelclean.arrays import Pixels
from labelclean.dataset.contents import Content, image_sizes
from labelclean.dataset.images import ONE_AT_A_TIME_PIXELS, UnreadableImageError
from labelclean.dataset.scaling import choose_rendering
from labelclean.detector import checkpoints
from labelclean.detector.geometry.flips import every_flip
from labelclean.detector.inference.evaluation import Detections
from labelclean.detector.inference.fusion import Vote
from labelclean.detector.inference.tiled import TiledDetector, fuse_views
from labelclean.detector.scenes import View
from labelclean.errors import InputError
from labelclean.runtime.device import choose_device, choose_dtype, describe, reuse_memory
from labelclean.runtime.observer import Observer
from labelclean.runtime.parallel import stream
from labelclean.settings import MIN_SCORE, AnyPath, EmbedOptions, FusionOptions, require_range
from labelclean.wording import counted, listing

Zoomed = dict[float, Pixels]


@dataclass
class EnsembleMember:
    """A checkpoint, ready to run."""

    name: str  # as the user gave it
    file: Path
    tiled: TiledDetector
    view: View


class MemberOutput(NamedTuple):
    """One member's detections in a scene."""

    member: EnsembleMember
    zoom: float  # of the pixels: the nearest to the member's own scale
    pixels: Pixels
    votes: list[Vote]


class FusedOutput(NamedTuple):
    found: Detections
    outputs: list[MemberOutput]


class Predictor:
    """Fuses what each checkpoint finds in each view. Classes are matched by name."""

    def __init__(
        self,
        paths: Sequence[AnyPath],
        scale: float | None,
        fusion: FusionOptions,
        options: EmbedOptions,
        observer: Observer,
    ) -> None:
        require_range("--scale", scale, 0.01, 4)
        weights = fusion.weights or [1] * len(paths)
        if not paths or len(weights) != len(paths):
            raise InputError(
                f"There are {counted(len(paths), 'checkpoint')} and {len(weights)} "
                "--fusion-weights. Name at least one --checkpoint, and give each one weight."
            )
        self._options, self._fusion = options, fusion
        self._device = choose_device(options.device, observer)
        self._dtype = choose_dtype(options.precision, self._device)
        stored = [checkpoints.read(Path(path), self._device) for path in paths]
        self.classes = list(dict.fromkeys(name for each in stored for name in each.classes))
        self._trained_on = set().union(*(each.trained_on for each in stored))
        self.members = []
        for path, each, weight in zip(paths, stored, weights, strict=True):
            tiled = TiledDetector(
                each.detector,
                each.view.tiling,
                self._dtype,
                labels=[self.classes.index(name) for name in each.classes],
                class_count=len(self.classes),
                weight=weight,
                flips=fusion.flips,
            )
            scales = tuple(sorted(fusion.scales or each.view.scales))
            view = replace(each.view, scale=scale or each.view.scale, scales=scales)
            self.members.append(EnsembleMember(str(path), each.file, tiled, view))

    @property
    def settings(self) -> dict[str, Any]:
        """The first member's view, and what every member adds."""
        return {
            **self.members[0].view.settings,
            "test_flips": self._fusion.flips,
            "checkpoints": [
                {"file": str(each.file), "weight": each.tiled.weight, **each.view.settings}
                for each in self.members
            ],
        }

    def has_learnt_from(self, content: Content) -> bool:
        return checkpoints.scene_key(content) in self._trained_on

    def run(
        self, contents: list[Content], min_score: float, observer: Observer
    ) -> Iterator[FusedOutput | str]:
        """Yield each scene's objects, or the reason that it cannot be read."""
        self._choose_renderings(contents, observer)
        self._announce(len(contents), observer)
        sizes = image_sizes([content.file for content in contents], observer)
        copies = sum(zoom**2 for view in self._views for zoom in view.zooms)
        is_large = np.nan_to_num(sizes).prod(axis=1).max() * max(1, copies) > ONE_AT_A_TIME_PIXELS
        decoded = map(self._decode, contents) if is_large else stream(self._decode, contents, 2)
        reuse_memory()
        with observer.progress("Detecting", len(contents)) as advance:
            for scene in decoded:
                yield scene if isinstance(scene, str) else self._predict(scene, min_score)
                advance(1)

    @property
    def _views(self) -> set[View]:
        return {member.view for member in self.members}

    def _choose_renderings(self, contents: list[Content], observer: Observer) -> None:
        given, everything = self._options, np.ones(len(contents), dtype=bool)
        for member in self.members:
            trained = member.view.rendering
            options = replace(
                given,
                bands=given.bands or trained.bands,
                pixel_range=given.pixel_range or trained.pixel_range,
            )
            rendering = choose_rendering(contents, everything, options, observer)
            member.view = replace(member.view, rendering=rendering)

    def _announce(self, count: int, observer: Observer) -> None:
        zooms = [zoom for member in self.members for zoom in member.view.zooms]
        views = len(zooms) * len(every_flip(self._fusion.flips))
        observer.info(
            f"Detecting in {counted(count, 'image')}, at "
            f"{listing([f'{zoom:.0%}' for zoom in sorted(set(zooms))])} of full size"
            f"{f', fusing {views} passes' * (views > 1)} ({describe(self._device, self._dtype)})"
        )
        known = (set(member.tiled.labels) for member in self.members)
        if partial := sorted(set(range(len(self.classes))) - set.intersection(*known)):
            observer.warn(
                "Only some of the checkpoints know these classes, and decide them alone: "
                f"{listing([self.classes[label] for label in partial])}"
            )

    def _decode(self, content: Content) -> dict[View, Zoomed] | str:
        try:
            return content.fault or {view: view.pixels(content) for view in self._views}
        except UnreadableImageError as error:
            return str(error)

    def _predict(self, scene: dict[View, Zoomed], min_score: float) -> FusedOutput:
        outputs = []
        for member in self.members:
            zoomed = scene[member.view]
            # Low scores are fused too, so that a higher --min-score changes no score.
            votes = list(member.tiled.votes(zoomed, min(min_score, MIN_SCORE)))
            _, zoom = min((abs(zoom - member.view.scale), zoom) for zoom in zoomed)
            outputs.append(MemberOutput(member, zoom, zoomed[zoom], votes))
        return FusedOutput(
            fuse_views([vote for output in outputs for vote in output.votes], min_score), outputs
        )
