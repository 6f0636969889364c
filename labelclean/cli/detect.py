"""`labelclean detect`."""

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import labelclean
from labelclean.cli import options
from labelclean.cli.earlier_runs import mention_earlier_run
from labelclean.cli.terminal import Terminal, opener
from labelclean.dataset.paths import relative_if_possible
from labelclean.report.box_tables import box_headline
from labelclean.report.breakdowns import findings_in
from labelclean.report.mask_lines import mask_headline, mask_rate
from labelclean.report.tag_tables import tag_changes, tag_headline, tag_tables
from labelclean.settings import GateOptions, MethodName
from labelclean.wording import DOUBTFUL, HELD_OUT, NOT_NAMED, counted, estimate, percent

if TYPE_CHECKING:
    from labelclean import Detection

EXAMPLES = options.examples(
    "labelclean detect photos/",
    "labelclean detect photos/ --decisions decisions.csv",
    "labelclean detect labels.csv --action relabel",
    "labelclean detect tags.csv --multi-label",
    "labelclean detect photos/ --method topofilter --probe finetune --epochs 20",
    "labelclean detect sentinel/ --bands 4,3,2",
    "labelclean detect labels.csv --features embeddings.npy",
)

_ROWS_SHOWN = 5
_CHANGES = {"ignored": "marked to be ignored", "added": "added", "reshaped": "given a better box"}


@options.command(judging=options.judging_options, **options.ALL_GROUPS)
def run(
    context: typer.Context,
    data: options.OptionalData = None,
    *,
    out: options.Out = None,
    method: Annotated[MethodName, typer.Option(help=options.METHOD_HELP)] = "posterior",
    select: Annotated[
        list[str] | None, typer.Option(metavar="LIST", help=options.SELECT_HELP, show_default="all")
    ] = None,
    judging: dict[str, Any],
    terminal: Terminal,
    **groups: Any,
) -> None:
    """Find wrong labels and other problems. Writes them, a cleaned manifest and a report."""
    if judging["from_train"] is None:
        mention_earlier_run(context, terminal, after=["inject"])
    result = labelclean.detect(
        data,
        out=out,
        method=method,
        select=options.rule_names(select),
        observer=terminal,
        **judging,
        **groups,
    )
    show(result, terminal)
    if len(result.changes):
        terminal.say(
            f"To review the changes and settle the rest, open {result.out / 'report.html'}"
        )
        terminal.finish(result.summary, "labelclean", "export", result.out / "cleaned.csv")
    else:
        terminal.finish(result.summary, *opener(result.out / "report.html"))


def show(result: Detection, terminal: Terminal) -> None:
    """Print the result in a screenful."""
    summary = result.summary
    terminal.say()
    if headline := tag_headline(summary):
        terminal.say(f"{headline}. Estimated noise: {estimate(summary)}", "bold")
    elif headline := mask_headline(summary):
        terminal.say(f"{headline}.", "bold")
        terminal.say(mask_rate(summary), "bold")
    elif summary["assessed"]:
        count = summary["doubtful"]
        doubtful = f", and {count:,} more {'is' if count == 1 else 'are'} doubtful" * bool(count)
        terminal.say(
            f"{summary['flagged']:,} of {summary['assessed']:,} labels "
            f"{'looks' if summary['flagged'] == 1 else 'look'} wrong{doubtful}. "
            f"Estimated noise: {estimate(summary)}",
            "bold",
        )
    else:
        terminal.say(
            "No label could be judged." if summary["method"] else "The labels were not judged.",
            "bold",
        )
    if headline := box_headline(summary):
        terminal.say(headline, "bold")
    for note in summary["not_checked"]:
        terminal.say(f"Not checked: {note}")
    findings = result.findings
    undecided = findings[findings["decision"] == ""] if "decisions" in summary else findings
    counts = undecided["status"].value_counts()
    skipped = [f"{counts[k]:,} {k}" for k in ("unassessed", "unreadable", "invalid") if k in counts]
    if skipped and summary["method"]:
        terminal.say(f"Not judged: {', '.join(skipped)}")
    if truth := summary.get("evaluation"):
        names = ("precision", "recall", "f1", "true_noise", "remaining_noise")
        figures = (
            f"{name.replace('_', ' ').replace('f1', 'F1')} {percent(truth[name])}" for name in names
        )
        terminal.say(f"Against true_label{'s' * ('tags' in summary)}: {', '.join(figures)}")
    if len(summary["splits"]) > 1 and summary["method"]:
        _show_tallies(terminal, "Split", list(summary["splits"].items()))
    terminal.tables_by_value(summary)
    if "tags" in summary:
        suspects = result.problems.to_dict("records")
        for header, rows, texts in tag_tables(summary, suspects, partial(_place, result.out)):
            terminal.table(header, rows, texts)
    elif summary["flagged"]:
        _show_mistakes(result, terminal)
    terminal.tables_of_boxes(summary)
    if summary["problems"]:
        _show_problems(result, terminal)
    terminal.say()
    tables = "findings.csv, problems.csv, cleaned.csv, changes.csv"
    terminal.say(f"Wrote {tables}, summary.json, report.html in {result.out}")
    changes = tag_changes(summary) or (
        f"{summary['dropped']:,} dropped, {summary['relabelled']:,} relabelled"
        + "".join(f", {summary[key]:,} {text}" for key, text in _CHANGES.items() if summary[key])
    )
    terminal.say(f"cleaned.csv has {len(result.cleaned):,} rows: {changes}")
    _show_what_is_left(summary, terminal)


def _show_what_is_left(summary: dict[str, Any], terminal: Terminal) -> None:
    """Say why cleaned.csv has fewer changes than there are problems, and what `check` will say."""
    from labelclean.rules.registry import LABEL_RULES

    rules = summary["problems"].items()
    reasons = {why for _, counts in rules for why in counts["left"]}
    labels = [
        counts["left"]
        for name, counts in rules
        if name in LABEL_RULES and not {"tags", "masks"} & {*summary}
    ]
    if left := sum(count for each in labels for why, count in each.items() if why != DOUBTFUL):
        terminal.say(f"It keeps {left:,} of the {counted(summary['flagged'], 'wrong label')}.")
    if summary["ignored"] and summary["export_loses_ignore"]:
        likely = summary["ignored_with_likely_label"]
        unsure = summary["ignored"] - likely
        terminal.say(
            "The source's format cannot ignore a box."
            + f" An export gives {likely:,} of those their most likely class." * bool(likely)
            + f" No class is likely enough for {unsure:,}: relabel them in the report."
            * bool(unsure)
        )
    if HELD_OUT in reasons:
        terminal.say("Only your decisions change val and test, since models are measured on them.")
    if DOUBTFUL in reasons:
        terminal.say("Doubtful samples may well be right, so they wait for your decision.")
    if unnamed := [name for name, counts in rules if NOT_NAMED in counts["left"]]:
        terminal.say(
            f"To make more fixes in the training split, run again with --fix {','.join(unnamed)}"
        )
    if "decisions" in summary:
        terminal.say("Give `check` the same --decisions, or it reports what you kept again.")
    if (noise := summary["noise_in_cleaned"] or 0) > GateOptions.max_noise:
        terminal.say(
            f"Its estimated noise is still {percent(noise)}, which `check` fails. A person must "
            "mend the labels that are left.",
            "bold",
        )
    if (summary.get("estimated_box_noise") or 0) > GateOptions.max_noise:
        limit = percent(GateOptions.max_noise, 0)
        terminal.say(f"`check` fails as long as the box noise is over {limit}.", "bold")
    if (summary.get("masks", {}).get("estimated_noise") or 0) > GateOptions.max_noise:
        limit = percent(GateOptions.max_noise, 0)
        terminal.say(
            f"`check` fails as long as over {limit} of the masks have a wrong region.", "bold"
        )
    if errors := [name for name, counts in rules if counts["errors_left"]]:
        terminal.say(f"`check` will fail on it until a person settles: {', '.join(errors)}", "bold")


def _show_problems(result: Detection, terminal: Terminal) -> None:
    """Account for every problem: it is fixed in cleaned.csv, or left for a stated reason."""
    rules, problems = result.summary["problems"], result.problems
    terminal.table(
        ("Problems", "Left for a person", "Found", "Fixed"),
        (
            (
                name,
                ", ".join(f"{count:,} ({why})" for why, count in counts["left"].items()),
                f"{counts['wrong'] + counts['doubtful']:,}",
                f"{counts['fixed']:,}",
            )
            for name, counts in rules.items()
        ),
        texts=2,
    )
    is_of_sample = (problems["fix"] != "") | (problems["label"] != "")
    if "masks" in result.summary:  # a faulty mask has a fix, and only its message says what it is
        is_of_sample &= (problems["x1"] != "") | (problems["other_path"] != "")
    others = problems[~is_of_sample & problems["rule"].isin(rules)]
    for row in others.head(_ROWS_SHOWN).to_dict("records"):
        place = f" ({_place(result.out, row)})" if row["path"] else ""
        terminal.say(f"  {row['rule']}: {row['message']}{place}")


def _show_tallies(terminal: Terminal, title: str, tallies: list[tuple[str, Any]]) -> None:
    terminal.table(
        (title, "Samples", "Flagged", "Doubtful", "Noise"),
        (
            (
                name,
                *(f"{count:,}" for count in (t["samples"], *findings_in(t))),
                percent(t["estimated_noise"]),
            )
            for name, t in tallies
        ),
    )


def _show_mistakes(result: Detection, terminal: Terminal) -> None:
    classes = [item for item in result.summary["classes"].items() if item[1]["flagged"]]
    classes.sort(key=lambda item: -item[1]["estimated_noise"])
    _show_tallies(terminal, "Noisiest labels", classes[:_ROWS_SHOWN])
    if pairs := result.summary["confused_pairs"][:_ROWS_SHOWN]:
        terminal.table(
            ("Most confused", "Looks like", "Samples"),
            ((p["label"], p["likely_class"], f"{p['estimated_count']:,.0f}") for p in pairs),
            texts=2,
        )
    suspects = result.findings.head(min(_ROWS_SHOWN, result.summary["flagged"]))
    terminal.table(
        ("Top suspects", "Labelled", "Looks like", "Score"),
        (
            (_place(result.out, row), row["label"], row["suggested_label"], f"{row['score']:.3f}")
            for row in suspects.to_dict("records")
        ),
        texts=3,
    )


def _place(out: Path, row: dict[Any, Any]) -> str:
    """Name a finding as an editor would open it: its annotation and line, or else its image."""
    path, ref = (
        (row["source"], f":{row['source_ref']}")
        if row.get("source_ref") and row.get("source")
        else (row["path"], "")
    )
    return f"{path if os.path.isabs(path) else relative_if_possible(out.resolve() / path)}{ref}"
