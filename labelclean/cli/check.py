"""`labelclean check`."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

import labelclean
from labelclean.cli import options
from labelclean.cli.earlier_runs import mention_earlier_run
from labelclean.cli.hints import typed_options
from labelclean.cli.terminal import Terminal, opener
from labelclean.errors import InputError
from labelclean.report import gate_formats
from labelclean.settings import BASELINE_NAME, GateOptions, MethodName, ReportFormat

EXAMPLES = options.examples(
    "labelclean check photos/ --max-noise 0.02",
    "labelclean check photos/ --baseline labelclean-baseline.txt --update-baseline",
    "labelclean check photos/ --baseline labelclean-baseline.txt --decisions decisions.csv",
    "labelclean check DOTA/ --select invalid-box,duplicate-box --format sarif",
)

_gate = options.in_panel("The gate")


def _gate_options(
    max_noise: Annotated[
        float,
        _gate("The most estimated noise: overall or, with a baseline, in what changed.", "SHARE"),
    ] = GateOptions.max_noise,
    max_class_noise: Annotated[float | None, _gate("The same, for each class.", "SHARE")] = None,
    min_assessed: Annotated[
        float, _gate("The least share of the labels that must be judged.", "SHARE")
    ] = GateOptions.min_assessed,
    max_removed: Annotated[
        float, _gate("The largest share of the baseline's samples that may be gone.", "SHARE")
    ] = GateOptions.max_removed,
    select: Annotated[
        list[str] | None, _gate(options.SELECT_HELP, "LIST", show_default="all")
    ] = None,
    severity: Annotated[
        list[str] | None, _gate("Such as duplicate=error,no-class=off,invalid-box=warning.", "LIST")
    ] = None,
) -> GateOptions:
    pairs = [
        word.split("=") for word in options.words(re.sub(r"\s*=\s*", "=", ",".join(severity or ())))
    ]
    if faulty := [pair for pair in pairs if len(pair) != 2]:
        raise InputError(
            f"--severity has {'='.join(faulty[0])!r}. Write RULE=error, warning or off."
        )
    levels: Any = dict(pairs)
    return GateOptions(
        max_noise=max_noise,
        max_class_noise=max_class_noise,
        min_assessed=min_assessed,
        max_removed=max_removed,
        select=options.rule_names(select),
        severity=levels,
    )


@options.command(judging=options.judging_options, gate=_gate_options, **options.ALL_GROUPS)
def run(
    context: typer.Context,
    data: options.OptionalData = None,
    *,
    out: options.Out = None,
    method: Annotated[
        MethodName | None,
        typer.Option(help=options.METHOD_HELP, show_default="the baseline's, or posterior"),
    ] = None,
    baseline: Annotated[
        Path | None, _gate("What was accepted before. Only what has changed is judged.", "FILE")
    ] = None,
    update_baseline: Annotated[
        bool,
        _gate(
            f"Accept the dataset as it is, into that file or {BASELINE_NAME}.",
            None,
            "--update-baseline",
        ),
    ] = False,
    format: Annotated[
        ReportFormat, _gate("What is printed. Every format is also a file.")
    ] = "text",
    judging: dict[str, Any],
    terminal: Terminal,
    **groups: Any,
) -> None:
    """Gate CI on label quality. Exits with 0 if it passes, 1 if it fails, and 2 on bad input."""
    if judging["from_train"] is None:
        mention_earlier_run(context, terminal, after=["inject"])
    result = labelclean.check(
        data,
        out=out,
        baseline=baseline,
        update_baseline=update_baseline,
        method=method,
        observer=terminal,
        **judging,
        **groups,
    )
    if format == "text":
        _show(result, data, context, terminal)
    elif format == "json":
        Terminal(json=True, quiet=True).finish(result.summary)
    else:
        typer.echo(gate_formats.render(result.summary, format), nl=False)
    raise typer.Exit(0 if result.passed else 1)


def _show(
    result: labelclean.Check, data: Path | None, context: typer.Context, terminal: Terminal
) -> None:
    summary, gate = result.summary, result.summary["gate"]
    for place, rule, message in gate_formats.listed(gate):
        is_error = rule.startswith("error")
        terminal.report(
            (place, "bold"), (rule, "bold red" if is_error else "yellow"), (message, "")
        )
    terminal.tables_by_value(summary)
    terminal.tables_of_boxes(summary)
    terminal.say()
    for line in (
        *(f"Not checked: {note}" for note in gate["not_checked"]),
        *gate_formats.scope(summary),
    ):
        terminal.say(line)
    colour = "yellow" if gate_formats.unread(summary) else "green" if result.passed else "red"
    terminal.say(gate_formats.verdict(summary), f"bold {colour}")
    written = ["report.html", "problems.csv", "cleaned.csv", *gate_formats.VERDICT_FILES]
    terminal.say(f"Wrote {', '.join(written)} in {result.out}")
    if gate["baseline_updated"]:
        terminal.say(f"Commit {gate['baseline']}")
        again = [data or ".", *typed_options(context, without=("baseline", "update_baseline"))]
        terminal.finish(summary, "labelclean", "check", *again, "--baseline", gate["baseline"])
    else:
        for line in gate_formats.advice(summary):
            terminal.say(line)
        terminal.finish(summary, *opener(result.out / written[0]))
    if gate_formats.unread(summary):
        closing = 'The pass does not cover the whole dataset: see the "Not checked" lines above.'
        terminal.report((closing, "bold yellow"))
