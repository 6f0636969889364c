"""The gate's outcome for a terminal, a pull request, and the tools of CI."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

from labelclean.report.box_tables import box_headline, box_tables
from labelclean.report.breakdowns import as_code, markdown_table, markdown_tables
from labelclean.report.mask_lines import mask_headline, mask_rate
from labelclean.report.tag_tables import tag_headline
from labelclean.settings import ReportFormat
from labelclean.wording import counted, estimate, printable

Summary = dict[str, Any]

FILES: dict[ReportFormat, str] = {
    "sarif": "check.sarif",
    "junit": "junit.xml",
    "markdown": "summary.md",
}
VERDICT_FILES = ("summary.json", *FILES.values())
LINES_SHOWN = 10  # of each rule

_SARIF_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/os/schemas/sarif-schema-2.1.0.json"
_MOST_MARKDOWN_CHARACTERS = 50_000  # a comment on GitHub holds 65,536
_MOST_WARNING_CHARACTERS = 4_000
_MOST_SARIF_RESULTS = 25_000  # GitHub rejects a run with more


def render(summary: Summary, kind: ReportFormat) -> str:
    """Return a whole document. Text is for the terminal to lay out."""
    return {"sarif": _sarif, "junit": _junit, "markdown": _markdown}[kind](summary) + "\n"


def line_parts(violation: dict[str, Any]) -> tuple[str, str, str]:
    """Return a linter's line: the place, the severity with the rule, and the message."""
    first, *others = violation["locations"]
    details = [f"image {first['path']}"] * bool(first["annotation"])
    for other in others:
        names_image = bool(other["annotation"]) and other["path"] != first["path"]
        details.append(f"other {_place(other)}" + f", image {other['path']}" * names_image)
    message = violation["message"] + f" ({'; '.join(details)})" * bool(details)
    return (
        printable(f"{_place(first)}:", in_line=True),
        f"{violation['severity']}[{violation['rule']}]",
        printable(message, in_line=True),
    )


def listed(gate: Summary, limit: int = LINES_SHOWN) -> Iterator[tuple[str, str, str]]:
    """Yield the first lines of each rule, and then a count of its others."""
    seen = Counter[str]()
    for violation in gate["violations"]:
        rule = violation["rule"]
        seen[rule] += 1
        if seen[rule] <= limit:
            yield line_parts(violation)
        if seen[rule] == limit and (rest := _count(gate["rules"][rule]) - limit):
            yield "", "", f"and {rest:,} more of {rule}"


def verdict(summary: Summary) -> str:
    """Say in a line whether the gate passed."""
    gate = summary["gate"]
    if gate["baseline_updated"]:
        samples = counted(summary["samples"], "sample")
        findings = counted(gate["known"], "finding")
        return f"Accepted {samples} and {findings}. {unapplied(summary)}".strip()
    counts = f"{counted(gate['errors'], 'error')}, {counted(gate['warnings'], 'warning')}"
    known = f", {gate['known']:,} known" if gate["changes"] else ""
    outcome = f"{'Passed' if gate['passed'] else 'Failed'}: {counts}{known}."
    return " ".join(filter(None, [outcome, unapplied(summary), unread(summary)]))


def unread(summary: Summary) -> str:
    """A pass says nothing of the splits, files and shapes that were left out."""
    is_partial = summary["gate"]["passed"] and summary["gate"]["unread"]
    return "Part of the dataset was not checked." if is_partial else ""


def unapplied(summary: Summary) -> str:
    """The gate judges the dataset as its decisions would leave it, and must say so."""
    if not (count := summary.get("unapplied")):
        return ""
    fixes = "1 decided fix is" if count == 1 else f"{count:,} decided fixes are"
    return f"{fixes} unapplied: the dataset does not carry {'it' if count == 1 else 'them'} yet."


def advice(summary: Summary) -> list[str]:
    """Say how to mend the data, and only then how to accept it."""
    gate = summary["gate"]
    failed = {name: rule for name, rule in gate["rules"].items() if rule["errors"]}
    lines = [f"To mend {name}: {rule['advice']}" for name, rule in failed.items()]
    if failed:
        lines.append(
            "For problems with a card, decide in report.html and pass --decisions, or export "
            "cleaned.csv, which has the sure fixes. Only if the data is right as it is, accept "
            "it with --update-baseline."
        )
    elif summary.get("unapplied"):
        lines.append(
            "To apply the decisions, export cleaned.csv and use the copy. Check it with the same "
            "--decisions, so that what you kept stays settled."
        )
    return lines


def scope(summary: Summary) -> list[str]:
    """Say how much was looked at."""
    lines = []
    if summary.get("assessed"):
        left = summary["assessed"] + summary["unassessed"]
        left += summary["unreadable"] + summary["invalid"]
        noun = "tag" if "tags" in summary else "region" if "masks" in summary else "label"
        kept = " that decisions do not drop" * (left < summary["samples"])
        lines.append(
            f"Judged {summary['assessed']:,} of {counted(left, noun)}{kept}. "
            f"Estimated noise: {estimate(summary)}."
        )
    for headline in filter(
        None,
        (tag_headline(summary), box_headline(summary), mask_headline(summary), mask_rate(summary)),
    ):
        lines.append(f"{headline}.")
    if changes := summary["gate"]["changes"]:
        lines.append(
            "Since the baseline: {added:,} added, {edited:,} edited, {moved:,} moved to another "
            "split, {removed:,} removed.".format(**changes)
        )
    return lines


def _place(location: dict[str, Any]) -> str:
    if location["id"] is not None:
        line = f":{location['line']}:{location['column']}" if location["line"] else ""
        return f"{location['annotation']}{line} id {location['id']}"
    return f"{location['annotation']}:{location['line']}" if location["line"] else location["path"]


def _count(rule: dict[str, Any]) -> int:
    return int(rule["errors"] + rule["warnings"])


def _joined(parts: tuple[str, str, str]) -> str:
    return " ".join(parts).strip()


def _warnings(summary: Summary) -> list[str]:
    """They tell what was not read or not used, and nobody reads the log of a run that passes."""
    return [printable(warning, in_line=True) for warning in summary["warnings"]]


def _not_checked(summary: Summary) -> list[str]:
    return [f"Not checked: {printable(n, in_line=True)}" for n in summary["gate"]["not_checked"]]


def _fenced(text: str) -> str:
    """Inside a fence, no name of a file or class can become a link, a mention or markup."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def _markdown(summary: Summary) -> str:
    gate = summary["gate"]
    blocks = [f"### labelclean: {verdict(summary)}", *scope(summary), *markdown_tables(summary)]
    for (title, *header), cells in box_tables(summary):
        blocks.append(markdown_table((as_code(title), *header), cells))
    if found := [(name, rule) for name, rule in gate["rules"].items() if _count(rule)]:
        rows = [
            f"| `{n}` | {r['errors']:,} | {r['warnings']:,} | {r['description']} |"
            for n, r in found
        ]
        blocks.append(
            "\n".join(["| Rule | Errors | Warnings | Meaning |", "|---|--:|--:|---|", *rows])
        )
        text = "\n".join(map(_joined, listed(gate)))[:_MOST_MARKDOWN_CHARACTERS]
        opening = "<details>" if gate["passed"] else "<details open>"
        blocks += [f"{opening}<summary>Findings</summary>", _fenced(text), "</details>"]
    blocks += advice(summary)
    if warnings := _warnings(summary):
        blocks += ["The run warned:", _fenced("\n".join(warnings)[:_MOST_WARNING_CHARACTERS])]
    if gate["not_checked"]:
        blocks += ["Not checked:", _fenced("\n".join(map(printable, gate["not_checked"])))]
    return "\n\n".join(blocks)


def _junit(summary: Summary) -> str:
    """Each rule is a test. GitLab shows an element's text, and not its `message`."""
    gate, suite = summary["gate"], ElementTree.Element("testsuite", name="labelclean", time="0")
    for name, rule in gate["rules"].items():
        case = ElementTree.SubElement(
            suite, "testcase", classname="labelclean", name=name, time="0"
        )
        lines = "\n".join(_joined(line_parts(v)) for v in gate["violations"] if v["rule"] == name)
        if rule["skipped"]:
            ElementTree.SubElement(case, "skipped", message=rule["skipped"]).text = rule["skipped"]
        elif rule["errors"]:
            message = f"{counted(rule['errors'], 'error')}. {rule['description']}"
            failure = ElementTree.SubElement(case, "failure", type=name, message=message)
            failure.text = f"{lines}\n\n{message} {rule['advice']}"
        elif lines:
            ElementTree.SubElement(case, "system-out").text = lines
    notes = [unapplied(summary), *_not_checked(summary)]
    if text := "\n".join(filter(None, notes)):
        ElementTree.SubElement(suite, "system-out").text = text
    if warnings := _warnings(summary):
        ElementTree.SubElement(suite, "system-err").text = "\n".join(warnings)
    for attribute, path in (
        ("tests", "testcase"),
        ("failures", "*/failure"),
        ("errors", "*/error"),
        ("skipped", "*/skipped"),
    ):
        suite.set(attribute, str(len(suite.findall(path))))
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "us-ascii", xml_declaration=True).decode()  # type: ignore[no-any-return]


def _sarif(summary: Summary) -> str:
    gate, names = summary["gate"], list(summary["gate"]["rules"])
    rules = [
        {
            "id": name,
            "shortDescription": {"text": rule["description"]},
            "fullDescription": {"text": f"{rule['description']} {rule['advice']}"},
            "help": {"text": rule["advice"]},
            "defaultConfiguration": {"level": rule["default_severity"]},
        }
        for name, rule in gate["rules"].items()
    ]
    results, seen = [], Counter[str]()
    for violation in gate["violations"][:_MOST_SARIF_RESULTS]:
        # GitHub tells alerts apart by this hash alone. Left out, it is made from the line's text,
        # which all the findings in a JSON file of one line share.
        key = violation["key"].partition("@")[0]  # a proposed place shifts from run to run
        digest = hashlib.sha256(f"{violation['rule']} {key}".encode()).hexdigest()[:16]
        seen[digest] += 1
        first, *others = map(_sarif_location, violation["locations"])
        text = line_parts(violation)[2]
        results.append(
            {
                "ruleId": violation["rule"],
                "ruleIndex": names.index(violation["rule"]),
                "level": violation["severity"],
                "message": {"text": _sarif_text(text)},
                "locations": [first],
                "relatedLocations": others,
                "partialFingerprints": {
                    "labelclean/v1": key,
                    "primaryLocationLineHash": f"{digest}:{seen[digest]}",
                },
            }
        )
    notes = [{"level": "note", "message": {"text": _sarif_text(n)}} for n in _not_checked(summary)]
    for note in filter(None, [unapplied(summary), *_warnings(summary)]):
        notes.append({"level": "warning", "message": {"text": _sarif_text(note)}})
    run = {
        "tool": {
            "driver": {
                "name": "labelclean",
                "version": summary["versions"]["labelclean"],
                "rules": rules,
            }
        },
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": notes}],
        "columnKind": "unicodeCodePoints",
        "results": results,
    }
    return json.dumps({"$schema": _SARIF_SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2)


def _sarif_text(text: str) -> str:
    """In a SARIF message, brackets make links and braces placeholders."""
    return re.sub(r"[{}]", r"\g<0>\g<0>", re.sub(r"[\[\]\\]", r"\\\g<0>", text))


def _sarif_location(location: dict[str, Any]) -> dict[str, Any]:
    file = Path(location["annotation"] or location["path"])
    uri = file.as_uri() if file.is_absolute() else quote(file.as_posix())
    # Some services drop a result that has no line, so an image has a first one.
    line, column = location["line"] or 1, location["column"]
    region = {"startLine": line, "endLine": line}
    if column:  # without an end, a file of one line would be marked from there on
        region |= {"startColumn": column, "endColumn": column + 1}
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}
