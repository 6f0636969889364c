"""Where a format cannot ignore a box whose label is wrong, the box gets its likely class."""

from collections.abc import Set

import pandas as pd

from labelclean.dataset.table import CORNER_COLUMNS, DOUBTED_LABEL, LIKELY_LABEL, Dataset
from labelclean.dataset.tabular import write_for_spreadsheet
from labelclean.formats.export.files import ExportFolder
from labelclean.formats.objects import heeds_ignore
from labelclean.formats.tree import RELABELLED_NAME


def with_likely_labels(
    dataset: Dataset, keeps: Set[str], target: ExportFolder
) -> tuple[Dataset, list[dict[str, str]]]:
    """Return the dataset as a format that `keeps` these should get it, and list each change.

    Only `detect` fills the two columns, so the user's own ignored boxes are never touched. Nor is
    a box whose label has been edited since.
    """
    labels, likely = dataset.column("label"), dataset.column(LIKELY_LABEL)
    chosen = (labels == dataset.column(DOUBTED_LABEL)) & (likely != "") & dataset.ignored
    if heeds_ignore(keeps) or not chosen.any():
        return dataset, []
    rows = dataset.seen_from(target.destination).annotation_rows()[chosen]
    places = [name for name in ("path", "source", "source_ref", *CORNER_COLUMNS) if name in rows]
    changes: pd.DataFrame = rows[places].assign(old_label=labels[chosen], new_label=likely[chosen])
    write_for_spreadsheet(changes, target.path(RELABELLED_NAME))
    columns = {"label": labels.mask(chosen, likely)}
    if "difficult" not in keeps:
        columns["ignore"] = dataset.column("ignore").mask(chosen, "")
    listed = [{str(key): value for key, value in row.items()} for row in changes.to_dict("records")]
    return dataset.annotated(**columns), listed
