"""The whole search: learn what the classes look like, score every scene, and weigh the evidence."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import batched, compress

import numpy as np
import pandas as pd

from labelclean.arrays import Floats, Ints, Mask
from labelclean.dataset.masks import Area
from labelclean.methods.posterior.verdicts import DOUBTFUL_SCORE, is_weak
from labelclean.regions.calibration import (
    RegionModel,
    chances_of,
    habit_rates,
    part_odds,
    rates_of,
    region_ratios,
)
from labelclean.regions.evidence import Part, parts_of, region_scores
from labelclean.regions.scenes import Scene
from labelclean.regions.segmenter import Segmenter
from labelclean.runtime.observer import Observer

SMALLEST_CELLS = 0.1  # thinner regions fill too little of any patch to be judged

_MOST_LEARNT = 1200  # scenes
_LARGE_CELLS = 8  # large and small things have rates of their own
# A region with less than this share that looks right is wrong as a whole.
_MOSTLY_WRONG = 0.2
_DOUBTFUL_RATIO = 30

Numbered = Iterator[tuple[int, Scene]]
Reader = Callable[[Ints], Numbered]  # yields those of some scenes that can be read


@dataclass(frozen=True)
class Suspects:
    """Regions, or parts of regions."""

    scenes: Ints
    regions: Ints  # by their numbers within the scene
    judged: Mask
    looks_like: Ints  # the likeliest class other than the given one
    confidence: Floats  # in that class, supposing that the given one is wrong
    ratios: Floats  # how much likelier the evidence is with an error than without
    chance: Floats

    @property
    def sure(self) -> Mask:
        return self.chance > 0.5

    @property
    def doubtful(self) -> Mask:
        """Strong evidence is shown even where errors seem too rare for it to settle anything."""
        return ((self.chance > DOUBTFUL_SCORE) | (self.ratios > _DOUBTFUL_RATIO)) & ~self.sure

    def table(self) -> pd.DataFrame:
        names = ("judged", "sure", "doubtful", "chance", "ratios", "looks_like", "confidence")
        return pd.DataFrame({name: getattr(self, name) for name in names})


@dataclass(frozen=True)
class RegionFindings:
    regions: Suspects  # all of them
    parts: Suspects  # those that look unlike their regions
    points: list[Area]  # of each part
    sizes: Floats  # of each region, in cells
    accuracy: float  # how often a region's class is predicted without seeing it
    weak: bool


def judge_regions(
    read: Reader, batches: Ints, groups: Ints, class_count: int, seed: int, observer: Observer
) -> RegionFindings | None:
    """Judge the scenes, whose order must depend on their content alone.

    Each batch has its own rates of errors, and only the lowest is learnt from. Scenes of one group
    never vouch for each other. The result is None if fewer than two classes can be learnt.
    """
    if not len(batches):
        return None
    batches = batches - batches.min()
    order = np.argsort(batches, kind="stable")
    learnt = order[: min(int((batches == 0).sum()), _MOST_LEARNT)]
    scenes = _counted(read(learnt), "Embedding scenes", len(learnt), observer)
    segmenter = Segmenter(scenes, len(learnt), groups, class_count, seed)
    if not segmenter.knows.any():
        return None
    tables, parts, model, weak = [], list[tuple[int, Part]](), None, False
    scenes = _counted(read(order), "Judging regions", len(order), observer)
    for chunk in batched(_evidence(scenes, segmenter, parts), len(learnt), strict=False):
        table = pd.concat([rows for rows, _ in chunk], ignore_index=True)
        scores = np.concatenate([own for _, own in chunk], axis=1)
        sizes, labels, judged = (table[name].to_numpy() for name in ("size", "label", "judged"))
        if model is None:  # the first scenes are those that were learnt from
            if not judged.any():
                return None
            model = RegionModel(scores[:, judged], sizes[judged], labels[judged])
            prior = model(scores[:, judged], sizes[judged])
            weak = is_weak(prior, guessing=float(prior.mean(axis=0).max()))
        tables.append(table.assign(**_beliefs(model(scores, sizes), labels)))
    return _weighed(pd.concat(tables, ignore_index=True), parts, batches, weak)


def _counted(items: Numbered, title: str, total: int, observer: Observer) -> Numbered:
    with observer.progress(title, total) as advance:
        for item in items:
            yield item
            advance(1)


def _evidence(
    scenes: Numbered, segmenter: Segmenter, parts: list[tuple[int, Part]]
) -> Iterator[tuple[pd.DataFrame, Floats]]:
    """Yield each scene's regions with their scores. Add its parts, each with its region's row."""
    start = 0
    for number, scene in scenes:
        logits, known = segmenter(number, scene.codes)
        scores, sizes, agreement = region_scores(scene, logits)
        parts += [(start + part.region, part) for part in parts_of(scene, logits, known)]
        start += len(sizes)
        columns = {
            "scene": np.full(len(sizes), number),
            "region": np.arange(len(sizes)),
            "label": scene.labels,
            "size": sizes,
            "agreement": agreement,
            "judged": known[scene.labels] & (sizes >= SMALLEST_CELLS),
        }
        yield pd.DataFrame(columns), scores


def _beliefs(prior: Floats, labels: Ints) -> dict[str, Floats | Ints | Mask]:
    rows = np.arange(len(labels))
    own, others = prior[rows, labels], prior + 1e-30
    others[rows, labels] = 0
    return {
        "ratio": region_ratios(own, prior.shape[1]),
        "odds": others.max(axis=1) / (own + 1e-7),
        "looks_like": others.argmax(axis=1),
        "confidence": others.max(axis=1) / others.sum(axis=1),
        "is_predicted": own >= others.max(axis=1),
    }


def _with_habits(
    table: pd.DataFrame, ratios: Floats, rates: Floats, batches: Ints, counted: Mask
) -> Floats:
    """Raise the ratios of the regions whose mistake recurs in other scenes of their batch."""
    own, ratios = table[counted], ratios.copy()
    labels = own.groupby([batches[counted], "label"]).ngroup().to_numpy()
    pairs = own.groupby([labels, "looks_like"]).ngroup().to_numpy()
    odds, usual = own["odds"].to_numpy(), rates[counted] / (1 - rates[counted])
    habits = habit_rates(odds, ratios[counted] * usual, labels, pairs, own["scene"].to_numpy())
    ratios[counted] += odds * habits / usual
    return ratios


def _weighed(
    table: pd.DataFrame, found: list[tuple[int, Part]], batches: Ints, weak: bool
) -> RegionFindings:
    """Turn the evidence into chances, so that each error is told once: as a region or as a part."""
    scenes, sizes, judged = (table[name].to_numpy() for name in ("scene", "size", "judged"))
    ratios, batches = table["ratio"].to_numpy() * judged, batches[scenes]
    rates = rates_of(ratios, batches, sizes >= _LARGE_CELLS, judged)
    ratios = _with_habits(table, ratios, rates, batches, judged & (sizes >= _LARGE_CELLS))
    chance = chances_of(ratios, rates)

    hosts, seen, rivals, cells = (
        np.array([(host, part.seen, part.rival, part.size) for host, part in found], dtype=int)
        .reshape(-1, 4)
        .T
    )
    agrees, counted = seen == table["label"].to_numpy()[hosts], chance[hosts] <= 0.5
    measures = np.array([part.measures for _, part in found])
    fitted = counted & (batches[hosts] == 0)
    own_ratios = part_odds(measures, seen, rivals, agrees, fitted)
    is_large = cells >= _LARGE_CELLS
    # A region that is given its neighbour's class becomes a part of that, so the rates are linked.
    least = rates[hosts] / 3 * is_large
    own_rates = np.maximum(rates_of(own_ratios + ~agrees, batches[hosts], is_large, counted), least)
    own_chance = chances_of(own_ratios, own_rates)

    is_whole = (table["agreement"].to_numpy() < _MOSTLY_WRONG) & judged
    fills_host = is_whole[hosts] & ~agrees & (2 * cells > sizes[hosts])
    np.maximum.at(chance, hosts[fills_host], own_chance[fills_host])
    np.maximum.at(ratios, hosts[fills_host], own_ratios[fills_host])
    kept = ~agrees & ~fills_host & ~(is_whole & (chance > DOUBTFUL_SCORE))[hosts]
    explained = hosts[kept & (own_chance > chance[hosts] / 2) & ~is_whole[hosts]]
    chance[explained] = ratios[explained] = 0

    regions, hosts, every = table["region"].to_numpy(), hosts[kept], np.ones(kept.sum())
    looks_like, confidence = table["looks_like"].to_numpy(), table["confidence"].to_numpy()
    own = seen[kept], every, own_ratios[kept], own_chance[kept]
    return RegionFindings(
        regions=Suspects(scenes, regions, judged, looks_like, confidence, ratios, chance),
        parts=Suspects(scenes[hosts], regions[hosts], every > 0, *own),
        points=[part.points for _, part in compress(found, kept) if part.points],
        sizes=sizes,
        accuracy=float(table["is_predicted"][judged].mean()),
        weak=weak,
    )
