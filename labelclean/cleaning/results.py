"""What `detect` and `check` both write: the tables, the summary and the report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from labelclean.arrays import Floats, rows_by
from labelclean.cleaning import findings, summary
from labelclean.cleaning.examination import Examination
from labelclean.dataset.tabular import write_exact, write_for_spreadsheet
from labelclean.report.review_page import Page, Remark, choose_suspects, write_report
from labelclean.rules.baseline import Changes
from labelclean.rules.decisions import SAVED_COLUMNS
from labelclean.runtime.output import write_json
from labelclean.runtime.versions import versions

OUTPUT_FILES = ("findings.csv", "cleaned.csv", "changes.csv", "summary.json", "report.html")

_TYPICAL_SHOWN, _TYPICAL_CANDIDATES = 3, 200


@dataclass(frozen=True)
class Detection:
    """What `detect` wrote. Paths in the tables are relative to `out`, or absolute."""

    out: Path
    findings: pd.DataFrame
    cleaned: pd.DataFrame
    changes: pd.DataFrame
    summary: dict[str, Any]


class Results:
    """Judges the dataset, and holds the outcome until it is written."""

    def __init__(self, examination: Examination, changes: Changes | None = None) -> None:
        self._examination = examination
        whole, dataset, review = examination.whole, examination.reviewed, examination.review
        self.judgement, settings = examination.judge(changes)
        action = examination.request.action or ("relabel" if whole.has_objects else "drop")
        assessment = findings.assess(dataset, self.judgement, examination.gathered.faults)
        self.assessment = assessment.set_axis(examination.sample_rows)
        if examination.request.decision_files:
            self.assessment = findings.with_decisions(self.assessment, review)
        manifest = whole.rows_from(examination.folder.path)
        self._ranked = findings.rank(manifest[whole.is_sample], self.assessment)
        self._cleaned, self._changes = findings.clean(
            whole, manifest, self.assessment, action, review
        )
        self._counts = summary.estimated_counts(dataset, self.judgement)
        actions = self._changes["action"]
        self.summary = {
            **summary.heading(examination.request.method, whole),
            **summary.figures(dataset, self.judgement, self.assessment, self._counts),
            "dropped": int((actions == "drop").sum()),
            "relabelled": int((actions == "relabel").sum()),
            "ignored": int((actions == "ignore").sum()),
            **(
                {"decisions": summary.decisions(review)}
                if examination.request.decision_files
                else {}
            ),
            "warnings": examination.observer.warnings,
            "settings": {"action": action, **settings},
            "versions": versions(),
        }

    def write(
        self, folder: Path, remarks: Mapping[int, Sequence[Remark]] | None = None
    ) -> Detection:
        """Write every file. `remarks` are the gate's, by row, and choose what the report shows."""
        examination = self._examination
        write_for_spreadsheet(self._ranked, folder / "findings.csv")
        write_exact(self._cleaned, folder / "cleaned.csv")
        write_for_spreadsheet(self._changes, folder / "changes.csv")
        write_json(folder / "summary.json", self.summary)
        ranked = self.assessment.loc[self._ranked.index]
        is_open = ~examination.review.decided | examination.review.contradicted
        undecided = ranked[is_open[ranked.index]]
        suspects, total = choose_suspects(undecided, remarks, examination.request.report_limit)
        page = Page(
            dataset=examination.whole,
            summary=self.summary,
            counts=self._counts,
            suspects=self.assessment.loc[list(suspects)].join(
                examination.identities(np.array(list(suspects), dtype=int))
            ),
            remarks=suspects,
            suspect_count=total,
            typical=self._typical,
            decisions=examination.review.decisions,
            decision_format=SAVED_COLUMNS,
            decided_labels=examination.review.labels,
            unassessed=int((undecided["status"] == "unassessed").sum()),
            rendering=examination.rendering,
        )
        write_report(folder / "report.html", page)
        tables = (self._ranked, self._cleaned, self._changes)
        ranked, cleaned, changes = (table.reset_index(drop=True) for table in tables)
        return Detection(examination.folder.path, ranked, cleaned, changes, self.summary)

    def _typical(self, classes: Sequence[str]) -> dict[str, list[int]]:
        """Choose rows that show each class: among the surely right, those most like the rest."""
        examination, indexed = self._examination, self.judgement.indexed
        dataset, scores = examination.reviewed, self.assessment["score"].to_numpy()
        is_sound = (self.assessment["status"] == "ok").to_numpy()
        members = rows_by(np.where(is_sound, dataset.labels, -1), len(dataset.classes))
        typical = {}
        for name, samples in zip(dataset.classes, members, strict=True):
            if name in classes and len(samples):
                samples = samples[np.argsort(scores[samples], kind="stable")]
                samples = samples[
                    : min(_TYPICAL_CANDIDATES, max(_TYPICAL_SHOWN, len(samples) // 2))
                ]
                if indexed.task.features is not None:
                    samples = samples[
                        _representatives(indexed.task.features[indexed.rows[samples]])
                    ]
                typical[name] = examination.sample_rows[samples[:_TYPICAL_SHOWN]].tolist()
        return typical


def _representatives(points: Floats) -> list[int]:
    """Choose a few points, each in turn bringing the others nearest to one of them."""
    squares = np.einsum("ij,ij->i", points, points)
    distances = squares[:, None] + squares - 2 * points @ points.T
    chosen, nearest = [], np.full(len(points), np.inf)
    for _ in range(_TYPICAL_SHOWN):
        chosen.append(int(np.minimum(distances, nearest).sum(axis=1).argmin()))
        nearest = np.minimum(nearest, distances[chosen[-1]])
    return list(dict.fromkeys(chosen))
