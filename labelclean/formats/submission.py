"""DOTA's submission format: a file for each class, with an image, a score and a box on a line."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from labelclean.dataset.paths import common_folder
from labelclean.dataset.table import CORNER_COLUMNS, Dataset
from labelclean.errors import refuse_faults
from labelclean.formats import objects, text_files
from labelclean.formats.dota import as_word
from labelclean.formats.export.files import UniqueNames, safe_name

_PREFIX = "Task1_"


def image_names(files: Sequence[str]) -> list[str]:
    """Name images by their stems. Where two share one, they are named by their folders too."""
    stems = [as_word(Path(file).stem) for file in files]
    uses, names = Counter(stem.casefold() for stem in stems), UniqueNames()
    clashing = [file for file, stem in zip(files, stems, strict=True) if uses[stem.casefold()] > 1]
    root = common_folder(clashing) if clashing else ""
    return [
        names.claim(
            as_word("__".join(Path(file).relative_to(root).parts))
            if uses[stem.casefold()] > 1
            else stem
        )
        for file, stem in zip(files, stems, strict=True)
    ]


def file_names(classes: Sequence[str]) -> list[str]:
    names = UniqueNames()
    return [f"{_PREFIX}{names.claim(safe_name(as_word(name)))}.txt" for name in classes]


def write(
    predicted: Dataset, names: Mapping[str, str], classes: Sequence[str], folder: Path
) -> None:
    """Write every class's file, even if it is empty. `names` maps image files to their names."""
    folder.mkdir()
    rows = predicted.annotations.assign(name=[names[file] for file in predicted.files])
    for label, name in zip(classes, file_names(classes), strict=True):
        fields = rows.loc[rows["label"] == label, ["name", "score", *CORNER_COLUMNS]]
        lines = (" ".join(line) + "\n" for line in fields.to_numpy().tolist())
        (folder / name).write_text("".join(lines), encoding="utf-8", newline="\n")


def files_in(source: Path) -> list[Path]:
    """Return the submission files that a path names, if any."""
    files = sorted(source.iterdir()) if source.is_dir() else [source]
    return [f for f in files if f.name.startswith(_PREFIX) and f.suffix == ".txt" and f.is_file()]


def read(source: Path, classes: Sequence[str]) -> Dataset:
    """Read a submission, whose `files` are only the images' names, for a dataset's classes."""
    labels = dict(zip(file_names(classes), classes, strict=True))
    rows, faults = [], []
    for file in files_in(source):
        label = labels.get(file.name, file.stem.removeprefix(_PREFIX))
        text = text_files.text_of(file.read_bytes(), str(file))
        for number, fields in enumerate(map(str.split, text_files.lines_of(text)), 1):
            try:
                if len(fields) not in (0, 10):
                    raise ValueError(f"found {len(fields)} columns")
                objects.finite(fields[1:])
            except ValueError as error:
                faults.append(f"{file}:{number}: {error}.")
            rows += [(label, *fields)] * bool(fields)
    refuse_faults(faults, "Write an image's name, a score and eight coordinates on each line.")
    table = pd.DataFrame(rows, columns=["label", "path", "score", *CORNER_COLUMNS], dtype=str)
    return Dataset.from_rows(table, table["path"].tolist(), source, "DOTA submission")


def locate(names: Sequence[str], *listings: Sequence[str]) -> list[str]:
    """Return each named image's file, or "". Names depend on which files were listed together."""
    files: dict[str, str] = {}
    for listed in map(sorted, reversed(listings)):
        own = dict(zip(image_names(listed), listed, strict=True))
        files |= {f"{name}{Path(file).suffix}": file for name, file in own.items()} | own
    return [files.get(name, "") for name in names]
