"""The `labelclean` command."""

import gc
import io
import os
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from labelclean import __version__
from labelclean.cli import (
    bench,
    bench_det,
    check,
    demo,
    detect,
    eval_det,
    export,
    inject,
    predict_det,
    train,
    train_det,
)
from labelclean.cli.config import load_defaults
from labelclean.cli.terminal import reporting_errors
from labelclean.report.withdrawal import withdraw_verdict
from labelclean.runtime.output import OutputFolder


class _PlainFlags:
    """Keeps Typer from showing `<bool>` beside flags, as though they took a value."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        for parameter in ctx.command.get_params(ctx):
            if getattr(parameter, "is_flag", False):
                parameter.metavar = ""
        super().format_help(ctx, formatter)  # type: ignore[misc]


class _Command(_PlainFlags, TyperCommand):
    pass


class _Commands(_PlainFlags, TyperGroup):
    """Withdraws the last verdict of a `check` that stops on its options or its settings file."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        ctx.meta["words"] = args[1:]
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            has_verdict = isinstance(error, typer.Exit) and error.exit_code in (0, 1)
            if ctx.invoked_subcommand == "check" and not has_verdict:
                lenient = self.commands["check"].make_context(
                    "check",
                    ctx.meta["words"],
                    ctx,
                    resilient_parsing=True,
                    ignore_unknown_options=True,
                )
                out = lenient.params["out"]
                if out is None or os.path.isdir(out):
                    with reporting_errors():
                        withdraw_verdict(OutputFolder(out, "check"))
            raise


app = typer.Typer(
    name="labelclean",
    cls=_Commands,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="rich",
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Start with [bold]labelclean demo[/], then [bold]labelclean detect YOUR_FOLDER[/].",
)
_FOR_LABELS = (demo, detect, check, export, inject, train, bench)
_FOR_DETECTORS = (train_det, predict_det, eval_det, bench_det)
for module in (*_FOR_LABELS, *_FOR_DETECTORS):
    name = module.__name__.rpartition(".")[2].replace("_", "-")
    app.command(name, cls=_Command, epilog=module.EXAMPLES)(module.run)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"labelclean {__version__}")
        raise typer.Exit


@app.callback()
def start(
    context: typer.Context,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Find wrong labels in image datasets, with no model of your own and no GPU."""
    with reporting_errors():
        context.default_map = load_defaults(context)


def main() -> None:
    """Run the command line."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a class's name may not fit the output's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    # Importing torch makes a million objects, and scanning them for garbage takes a second.
    gc.set_threshold(100_000)
    try:
        app(prog_name="labelclean")
    finally:
        if "triton" not in sys.modules:  # which would list its objects as leaked, on stderr
            gc.freeze()
