"""What `train` leaves in its folder for `detect --from-train`."""

import json
import zipfile
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from labelclean.arrays import Floats, Ints
from labelclean.cleaning.evidence import Gathered, bare_evidence
from labelclean.dataset.contents import Content, identify_samples
from labelclean.dataset.images import Rendering
from labelclean.dataset.table import Dataset
from labelclean.errors import InputError
from labelclean.formats.manifest import MANIFEST_NAME, read_manifest
from labelclean.methods.contract import Records
from labelclean.methods.indexing import IndexedLabels
from labelclean.runtime.observer import Observer
from labelclean.settings import AnyPath, MethodName, MethodOptions, ReadOptions
from labelclean.streaming import save_npy
from labelclean.wording import listing

FORMAT_VERSION = 1
# Arrays that are useful by themselves get a file each. The rest share one.
PUBLIC_ARRAYS = ("features", "pred_probs", "margins")
OTHER_ARRAYS = "evidence.npz"

# Training has already used these, so `detect --from-train` cannot change them.
_FIXED_BY_TRAINING = ("topo_k", "topo_zeta", "topo_votes", "topo_start", "topo_every", "folds")


def save_evidence(
    folder: Path,
    dataset: Dataset,
    gathered: Gathered,
    indexed: IndexedLabels,
    records: Records,
    learnt: Floats,
) -> None:
    """Write every array with one row for each row of the manifest."""
    evidence = gathered.evidence
    arrays: dict[str, Any] = {name: indexed.spread(values) for name, values in records.items()}
    arrays["features"] = indexed.spread(learnt) if evidence.features is None else evidence.features
    if "pred_probs" in arrays:
        arrays["pred_probs"][indexed.rows < 0] = 1 / evidence.class_count
    for name in PUBLIC_ARRAYS:
        if name in arrays:
            with (folder / f"{name}.npy").open("wb") as file:
                save_npy(file, arrays.pop(name))
    if evidence.digests is not None:
        arrays["digests"] = np.array([digest.hex() for digest in evidence.digests], dtype="S64")
    labels, faults = np.array(dataset.annotations["label"].tolist()), np.array(gathered.faults)
    np.savez_compressed(
        folder / OTHER_ARRAYS,
        labels=labels,
        splits=dataset.splits,
        copies=indexed.copies,
        faults=faults,
        **arrays,
    )


@dataclass(frozen=True)
class SavedRun:
    """A finished training run."""

    folder: Path
    summary: dict[str, Any]

    @property
    def manifest(self) -> Path:
        return self.folder / MANIFEST_NAME

    def require(self, method: MethodName) -> None:
        """Stop unless the run holds what the method needs."""
        needed = method
        if method == "posterior":
            if self.summary["settings"]["probe"] == "frozen":
                return
            needed = "cl"  # fine-tuned features know the labels; out-of-fold probabilities do not
        if needed not in self.summary["recorded"]:
            wanted = ",".join([*self.summary["recorded"], needed])
            raise InputError(
                f"{self.folder} lacks the evidence for --method {method}. Repeat the "
                f"`labelclean train` command that made it, adding: --record {wanted} --resume"
            )

    def options(self, given: MethodOptions) -> MethodOptions:
        """Return the given options, with those that training fixed."""
        fixed = {name: self.summary["settings"][name] for name in _FIXED_BY_TRAINING}
        asked, usual = asdict(given), asdict(MethodOptions())
        for name, value in fixed.items():
            if asked[name] not in (value, usual[name]):
                option = f"--{name.replace('_', '-')}"
                raise InputError(
                    f"{self.folder} was trained with {option} {value}. "
                    f"To use {asked[name]}, pass it to `labelclean train`."
                )
        return replace(given, **fixed)

    def gather(self, dataset: Dataset, files: list[Content], observer: Observer) -> Gathered:
        """Return what the run saved, in the dataset's row order."""
        try:
            with np.load(self.folder / OTHER_ARRAYS) as stored:
                arrays = dict(stored)
            for name in self.summary["arrays"]:
                arrays[name] = np.load(self.folder / f"{name}.npy")
        except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(f"{self.folder} is incomplete ({error}). Train again.") from error
        rows = self._match(dataset, files, arrays, observer)
        arrays = {name: values[rows] for name, values in arrays.items()}
        settings, features = self.summary["settings"], arrays.pop("features")
        faults, digests = arrays.pop("faults").tolist(), arrays.pop("digests", None)
        evidence = replace(
            bare_evidence(dataset, faults),
            features=features if settings["probe"] == "frozen" else None,
            digests=None if digests is None else [bytes.fromhex(d.decode()) for d in digests],
            copies=arrays.pop("copies"),
            standardise=digests is not None,
        )
        settings = settings | {"from_train": str(self.folder)}
        return Gathered(evidence, faults, Rendering.of(settings), settings, records=arrays)

    def _match(
        self, dataset: Dataset, files: list[Content], arrays: dict[str, Any], observer: Observer
    ) -> Ints:
        """Find each sample's row in the run. Labels and splits must be the ones trained on."""
        trained = read_manifest(self.manifest, ReadOptions())
        if any(len(values) != len(trained) for values in arrays.values()):
            raise InputError(f"{self.manifest} has been changed since training. Train again.")
        then, now = trained.file_keys, dataset.file_keys
        if "digests" in arrays:
            found = [content.digest.hex() for content in identify_samples(dataset, observer, files)]
            if any(found):  # with no image at hand, paths must do
                then, now = [digest.decode() for digest in arrays["digests"]], found
        keys = zip(then, arrays["labels"].tolist(), arrays["splits"].tolist(), strict=True)
        row_of = {key: row for row, key in enumerate(keys)}
        wanted = list(zip(now, dataset.annotations["label"], dataset.splits.tolist(), strict=True))
        strange = [
            path for path, key in zip(dataset.paths, wanted, strict=True) if key not in row_of
        ]
        if strange or len(set(wanted)) != len(row_of):
            fault = (
                f"a new image, label or split for {listing(strange, 3)}"
                if strange
                else "fewer samples"
            )
            raise InputError(
                f"{dataset.source} has {fault}, compared with the run in {self.folder}. "
                "Train again, or leave out --from-train."
            )
        return np.array([row_of[key] for key in wanted])


def open_run(out: AnyPath) -> SavedRun:
    """Read a run's summary."""
    folder = Path(out)
    try:
        summary = json.loads((folder / "summary.json").read_bytes())
        version, _ = summary["format_version"], summary["recorded"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder} holds no finished run. Name the output folder of `labelclean train`."
        ) from error
    if version > FORMAT_VERSION:
        raise InputError(f"{folder} was written by a newer labelclean. Upgrade to read it.")
    return SavedRun(folder, summary)
