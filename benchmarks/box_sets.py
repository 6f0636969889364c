"""What the benchmarks of boxes share: tables with planted faults, the check, and its scores."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from labelclean import EmbedOptions, Observer, ReadOptions
from labelclean.boxes import BoxFindings, Kind, check_boxes, planting
from labelclean.copies import Kind as Likeness
from labelclean.copies import find_copies
from labelclean.dataset.contents import identify, image_sizes
from labelclean.dataset.images import Rendering
from labelclean.dataset.table import CORNER_COLUMNS, Dataset
from labelclean.formats import read_dataset

SCENES_HELP = "use only this many scenes of each set"


class Boxes(NamedTuple):
    """Some images, and a table of their boxes: `image`, `label` and the corners."""

    files: list[str]
    table: pd.DataFrame

    def manifest(self, file: Path, images: np.ndarray | None = None) -> Path:
        """Write a manifest without splits, whose rows keep the order of both."""
        images = np.arange(len(self.files)) if images is None else images
        rows = self.table[self.table["image"].isin(images)]
        bare = pd.DataFrame({"image": np.setdiff1d(images, rows["image"])})
        rows = pd.concat([rows, bare]).filter(["image", "label", *CORNER_COLUMNS])
        rows.assign(path=np.array(self.files)[rows.pop("image")]).to_csv(file, index=False)
        return file


class Ranking(NamedTuple):
    """One kind of finding. `rows` are in the table of boxes, or -1 for a missing box."""

    images: np.ndarray
    rows: np.ndarray
    corners: np.ndarray
    scores: np.ndarray
    sure: np.ndarray


def corners_in(table: pd.DataFrame) -> np.ndarray:
    return table[list(CORNER_COLUMNS)].to_numpy(dtype=float).reshape(-1, 4, 2)


def table_of(images: object, labels: object, corners: np.ndarray) -> pd.DataFrame:
    table = pd.DataFrame(corners.reshape(-1, 8), columns=list(CORNER_COLUMNS))
    return table.assign(image=np.asarray(images), label=np.asarray(labels))


def load(folder: Path, scenes: int | None, leading: Collection[str] = ()) -> Boxes:
    """Read a set, or the first of its scenes in hash order, after those with `leading` names."""
    dataset = read_dataset(folder, ReadOptions(), Observer())
    digests = [file.file_digest.hex() for file in identify(dataset.image_files, Observer())]
    order = np.lexsort((digests, [Path(file).name not in leading for file in dataset.image_files]))
    dataset = dataset.select(images=np.argsort(order) < (scenes or len(digests)))
    table = table_of(dataset.image_of, dataset.annotations["label"], dataset.corners)
    return Boxes(dataset.image_files, table)


def plant(boxes: Boxes, seed: int, **shares: float) -> tuple[Boxes, pd.DataFrame]:
    """Return faulty boxes, with their `fault` and `original` row, and the boxes dropped."""
    table, sizes = boxes.table, image_sizes(boxes.files, Observer())
    rng = np.random.default_rng(seed)
    planted = planting.plant(corners_in(table), table["image"].to_numpy(), sizes, rng, **shares)
    faulty = table.assign(fault="", original=table.index)
    faulty.loc[planted.loosened, list(CORNER_COLUMNS)] = planted.loosened_corners.reshape(-1, 8)
    faulty.loc[planted.loosened, "fault"] = "loose"
    labels = table["label"][planted.added_like]
    added = table_of(planted.added_images, labels, planted.added_corners)
    added = added.assign(fault="spurious", original=planted.added_like)
    faulty = pd.concat([faulty.drop(planted.dropped), added], ignore_index=True)
    return Boxes(boxes.files, faulty), table.loc[planted.dropped]


def check(boxes: Boxes, work: Path, **extras: object) -> tuple[Dataset, BoxFindings]:
    """Run the check as `detect` does, with copies held out together."""
    observer = Observer()
    dataset = read_dataset(boxes.manifest(work / "boxes.csv"), ReadOptions(), observer)
    files = identify(dataset.image_files, observer)
    groups = find_copies(files, Rendering(), None, observer).groups(Likeness.AUGMENTED)
    options = EmbedOptions()
    found = check_boxes(
        dataset, files, Rendering(), options, observer, image_groups=groups, **extras
    )
    return dataset, found


def ranking(boxes: Boxes, dataset: Dataset, found: BoxFindings, kind: Kind) -> Ranking:
    suspects = found.of(kind)
    own = (suspects.annotations < 0) == (kind == "missing")
    images = pd.Index(boxes.files).get_indexer(dataset.image_files)[suspects.images]
    columns = (images, suspects.annotations, suspects.corners, suspects.chance, suspects.sure)
    return Ranking(*(column[own] for column in columns))


def measure(
    ranked: Ranking, kind: Kind, clean: Boxes, faulty: Boxes, dropped: pd.DataFrame
) -> dict[str, float]:
    """Score one kind. `tight` is the share of the right findings whose proposal is close."""
    if kind == "missing":
        truth = corners_in(dropped), dropped["image"].to_numpy()
        hits, ious = planting.match_missing(ranked.corners, ranked.images, ranked.scores, *truth)
        is_right, count = hits >= 0, len(dropped)
    else:
        judged = faulty.table.iloc[ranked.rows]
        is_right, count = (
            (judged["fault"] == kind).to_numpy(),
            (faulty.table["fault"] == kind).sum(),
        )
        ious = planting.corner_ious(ranked.corners, corners_in(clean.table)[judged["original"]])
    found = ious[is_right & ranked.sure]
    tight = float((found >= planting.TIGHT_FROM_IOU).sum() / max(1, len(found)))
    return planting.score(is_right, ranked.scores, ranked.sure, count) | {"tight": tight}
