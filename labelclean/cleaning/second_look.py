"""When a run takes a second look, and the features that the method then asks for."""

from dataclasses import dataclass, field, replace
from typing import Any

from labelclean.arrays import Floats, Ints
from labelclean.cleaning.evidence import Gathered
from labelclean.cleaning.request import Request
from labelclean.errors import WeightsUnavailableError
from labelclean.methods.contract import SecondView
from labelclean.methods.indexing import IndexedLabels
from labelclean.probe.backbones import NATIVE_BACKBONES, SECOND_BACKBONE
from labelclean.probe.embedding import Embedder
from labelclean.runtime.observer import Observer
from labelclean.settings import DEFAULT_BACKBONE, EmbedOptions
from labelclean.streaming import mapped
from labelclean.wording import counted

# By effort: the least risk of a sample that is looked at, the most of a split that is, and the
# expected mistakes for each wrong label that are tolerated without a look.
_PATIENCE = {"normal": (0.11, 0.1, 0.08), "high": (0.004, 0.35, 0.01)}


def first_look(request: Request) -> EmbedOptions:
    """Return the options for embedding every sample. With a second look, `high` starts small."""
    options = request.embedding
    is_open = options.backbone is None and options.weights is None
    if options.effort == "high" and is_open and _can_look_again(request):
        return replace(options, effort="normal")
    return options


def _can_look_again(request: Request) -> bool:
    is_frozen = request.training.probe == "frozen"
    return request.method == "posterior" and request.uses_images and is_frozen


@dataclass
class SecondLook:
    """Embeds the samples that the method chooses, and keeps a record for the summary."""

    request: Request
    gathered: Gathered
    observer: Observer
    record: dict[str, Any] = field(default_factory=lambda: {"samples": 0})

    def offered_to(self, indexed: IndexedLabels) -> IndexedLabels:
        """Give the task a second view, unless the run is to look only once."""
        first, effort = self.gathered.backbone, self.request.embedding.effort or "normal"
        if first is None or effort == "low" or not _can_look_again(self.request):
            return indexed
        if first == SECOND_BACKBONE:
            return indexed
        view = SecondView(
            lambda rows, uncertain: self._look(indexed.samples[rows], uncertain),
            *_PATIENCE[effort],
        )
        return replace(indexed, task=replace(indexed.task, second_view=view))

    def _look(self, samples: Ints, uncertain: int) -> Floats | None:
        labels = counted(uncertain, "uncertain label")
        features = self._embed(samples, labels)
        if isinstance(features, str):
            self.observer.warn(f"No second look at {labels}, because {features}.")
            self.record["skipped"] = features
            return None
        self.record |= {"samples": uncertain, "embedded": len(samples), **SECOND_BACKBONE.settings}
        return features

    def _embed(self, samples: Ints, labels: str) -> Floats | str:
        """Return the samples' features, or why there are none."""
        first, rendering = self.gathered.backbone, self.gathered.rendering
        assert first is not None
        assert rendering is not None
        if first.weights_file or first.name != DEFAULT_BACKBONE:
            return "the run has its own --weights or --backbone"
        self.observer.info(f"Taking a second look at {labels}")
        embedder = Embedder(SECOND_BACKBONE, rendering, self.request.embedding, self.observer)
        try:
            embedded = embedder.stream([self.gathered.contents[sample] for sample in samples])
        except WeightsUnavailableError:
            return f"{SECOND_BACKBONE.name} could not be downloaded"
        if fault := next(filter(None, embedded.faults), ""):
            return f"an image could not be read again ({fault})"
        return mapped(NATIVE_BACKBONES[SECOND_BACKBONE.name].last_token, embedded.features)
