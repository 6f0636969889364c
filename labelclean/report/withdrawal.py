"""Taking back the gate's last verdict, so that it cannot be mistaken for the next run's."""

import re

from labelclean.report.gate_formats import VERDICT_FILES
from labelclean.runtime.output import OutputFolder

NOTE_NAME = "UNFINISHED.txt"

_NOTE = (
    "The last run of labelclean check has not finished, so there is no verdict. "
    "The report and the tables in this folder are from an earlier run."
)
# The opening of the gate's panel, with its heading. 0.3.0 wrote `details` and `summary`.
_VERDICT = re.compile(rb'<(section|details) class="panel gate[^"]*">\s*<(h1|summary)>[^<]*</\2>')
_NO_VERDICT = (
    rb'<\1 class="panel gate failed"><\2>No verdict: this report is out of date</\2>'
    rb'<p class="caution" style="margin-bottom: 8px">%s You can still save your decisions.</p>'
    rb"<!-- withdrawn -->"
) % _NOTE.encode()


def withdraw_verdict(folder: OutputFolder) -> None:
    """Delete the summaries, and mark what stays as old. The next run that finishes replaces all.

    The report keeps its name and its script, since a browser may hold unsaved decisions for it.
    A file that was edited stays as it is, and stops the next run.
    """
    folder.withdraw(VERDICT_FILES)
    page = folder.read_own("report.html")
    if page is not None and b"<!-- withdrawn -->" not in page:
        folder.amend("report.html", _VERDICT.sub(_NO_VERDICT, page, count=1))
    if folder.owns("problems.csv") or folder.owns("findings.csv"):
        folder.amend(NOTE_NAME, f"{_NOTE}\n".encode())
