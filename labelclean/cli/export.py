"""`labelclean export`."""

import os
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

import labelclean
from labelclean.cli import options
from labelclean.cli.earlier_runs import mention_earlier_run
from labelclean.cli.terminal import Terminal, opener
from labelclean.errors import InputError
from labelclean.settings import ExportFormat, ReadOptions
from labelclean.wording import counted

EXAMPLES = options.examples(
    "labelclean export labelclean-out/detect/cleaned.csv",
    "labelclean export labelclean-out/detect/cleaned.csv --format patch",
    "labelclean export dota/ --format yolo-obb --tile 1024 --overlap 200",
    "labelclean export labelclean-out/detect --only-problems --format cvat",
)


@options.command(reading=options.read_options, terminal=options.terminal_options)
def run(
    context: typer.Context,
    data: options.Data = Path(),
    *,
    out: options.Out = None,
    format: Annotated[
        ExportFormat,
        typer.Option(
            "--format",
            metavar="FORMAT",
            help=f"{', '.join(get_args(ExportFormat))}. source: a copy of the original in which "
            "only the labels differ. patch, moves: the changes alone.",
        ),
    ] = "source",
    classes: Annotated[
        str | None,
        typer.Option(
            metavar="LIST", help="The class order: a,b,c or a file with one on each line."
        ),
    ] = None,
    tile: Annotated[int | None, typer.Option(metavar="PX", help="Cut scenes into tiles.")] = None,
    overlap: Annotated[int, typer.Option(metavar="PX", help="Shared by neighbouring tiles.")] = 200,
    link: Annotated[bool, typer.Option("--link", help="Link to images; do not copy them.")] = False,
    rebuild: Annotated[
        bool, typer.Option("--rebuild", help="Write from the manifest alone, patching nothing.")
    ] = False,
    bands: Annotated[
        str | None, typer.Option(metavar="R,G,B", help="For crops of multi-band scenes.")
    ] = None,
    only_problems: Annotated[
        bool,
        typer.Option(
            "--only-problems",
            help="Write only the images that need work, as tasks for cvat or label-studio.",
        ),
    ] = False,
    reading: ReadOptions,
    terminal: Terminal,
) -> None:
    """Write a cleaned manifest back in your own format, or in another."""
    only_copies = format in ("source", "patch", "moves") and not (tile or classes or rebuild)
    if not only_problems:
        mention_earlier_run(context, terminal, ["inject", "detect", "check"], only_copies)
    result = labelclean.export(
        data,
        out=out,
        format=format,
        classes=None if classes is None else _class_names(classes),
        tile=tile,
        overlap=overlap,
        link=link,
        rebuild=rebuild,
        bands=options.numbers("--bands", bands, int),
        only_problems=only_problems,
        reading=reading,
        observer=terminal,
    )
    summary = result.summary
    if only_problems:
        _say_steps(summary, result.out, terminal)
        return
    changes = f", with {counted(summary['changes'], 'change')}" if "changes" in summary else ""
    files = counted(summary["files"], "file")
    terminal.say(f"Wrote {summary['format']}{changes}: {files} in {result.out}", "bold")
    if relabelled := summary.get("relabelled"):
        from labelclean.formats.tree import RELABELLED_NAME

        terminal.say(
            f"This format cannot ignore a box, so {counted(len(relabelled), 'label')} that detect "
            f"found wrong got the most likely class. They are in {result.out / RELABELLED_NAME}"
        )
    if summary["format"] in ("patch", "moves") and not summary["changes"]:
        terminal.finish(summary)
    elif summary["format"] == "patch":
        patch = (result.out / "changes.patch").resolve()
        terminal.finish(summary, "patch", "-p1", "--binary", "-d", summary["root"], "-i", patch)
    elif summary["format"] == "moves":
        terminal.finish(summary, *opener(result.out / "moves.csv"))
    else:
        here = os.path.join(Path.cwd().resolve(), "")
        paths = [file.removeprefix(here) for file in summary["decision_files"]]
        decisions = [word for file in paths for word in ("--decisions", file)]
        columns = summary.get("column_options", ())
        terminal.finish(summary, "labelclean", "check", result.out, *columns, *decisions)


def _say_steps(summary: dict[str, Any], out: Path, terminal: Terminal) -> None:
    sent = f"{counted(summary['problems'], 'problem')} in {counted(summary['images'], 'image')}"
    terminal.say(
        f"Wrote {sent} to {out}" if summary["images"] else "There is no image to send.", "bold"
    )
    for number, step in enumerate(summary["steps"], 1):
        terminal.say(f"{number}. {step}")
    terminal.finish(summary)


def _class_names(text: str) -> list[str]:
    try:
        names = (
            Path(text).read_text("utf-8-sig").splitlines()
            if os.path.isfile(text)
            else text.split(",")
        )
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"--classes {text}: cannot be read as UTF-8 text ({error}).") from error
    return [name.strip() for name in names if name.strip()]
