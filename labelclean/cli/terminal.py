"""Results on stdout; progress, warnings and errors on stderr."""

import json
import os
import shlex
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import typer
from rich.console import Console
from rich.text import Text

from labelclean.errors import InputError
from labelclean.report.box_tables import box_scores, box_tables
from labelclean.report.breakdowns import HEADER, breakdowns
from labelclean.runtime.observer import Observer
from labelclean.wording import printable

_SECONDS_BETWEEN_LOG_LINES = 15
# Status 1 means a failed gate, and nothing else. The last two are the shell's codes for signals.
_BAD_INPUT, _CRASHED, _INTERRUPTED, _PIPE_CLOSED = 2, 3, 130, 141


def plain(text: object, style: str = "") -> Text:
    """Escape users' text, so that it is read neither as rich markup nor as terminal codes."""
    return Text(printable(str(text)), style)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with 1


def _console(stderr: bool) -> Console:
    return _Console(stderr=stderr, soft_wrap=True, highlight=False)


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Give each way of stopping early its own message and exit status."""
    try:
        yield
    except InputError as error:
        _console(stderr=True).print(Text("Error:", "bold red"), plain(error))
        raise typer.Exit(_BAD_INPUT) from error
    except KeyboardInterrupt as interruption:
        _console(stderr=True).print("Stopped. The next run goes on from the work that is finished.")
        raise typer.Exit(_INTERRUPTED) from interruption
    except BrokenPipeError as error:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        raise typer.Exit(_PIPE_CLOSED) from error
    except typer.Exit:
        raise
    except Exception as error:
        console = _console(stderr=True)
        console.print(plain(traceback.format_exc()), end="")
        console.print(Text("Error:", "bold red"), "labelclean crashed, so there is no result.")
        raise typer.Exit(_CRASHED) from error


def command_line(*words: object) -> str:
    """Quote a command for this system's shell."""
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join([str(word) for word in words])


def opener(file: Path) -> tuple[str, str]:
    """Return the command that opens a file on this system."""
    return {"darwin": "open", "win32": "explorer"}.get(sys.platform, "xdg-open"), str(file)


class Terminal(Observer):
    """Shows a run to the person, or the log, that started it."""

    def __init__(self, json: bool, quiet: bool, warns: bool = True) -> None:
        self._json, self._quiet, self._warns = json, quiet, warns
        self._out, self._err = _console(stderr=False), _console(stderr=True)
        self._out.quiet = json or quiet

    def info(self, message: str) -> None:
        if not self._quiet:
            self._err.print(plain(message))

    def warn(self, message: str) -> None:
        if self._warns:
            self._err.print(Text("Warning:", "bold yellow"), plain(message))

    @contextmanager
    def progress(self, description: str, total: int) -> Iterator[Callable[[int], None]]:
        if self._quiet or not self._err.is_terminal:
            yield self._logged_progress(description, total)
            return
        from rich import progress

        with progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(compact=True),
            progress.TextColumn("left"),
            console=self._err,
            transient=True,
            refresh_per_second=4,
            speed_estimate_period=3600,  # an epoch can take minutes
        ) as bars:
            task = bars.add_task(description, total=total)
            yield lambda steps: bars.advance(task, steps)

    def _logged_progress(self, description: str, total: int) -> Callable[[int], None]:
        started = last_line = time.monotonic()
        done = 0

        def advance(steps: int) -> None:
            nonlocal done, last_line
            done, now = done + steps, time.monotonic()
            if now - last_line >= _SECONDS_BETWEEN_LOG_LINES and 0 < done < total:
                last_line = now
                minutes, seconds = divmod(round((now - started) * (total - done) / done), 60)
                self.info(f"{description}: {done:,}/{total:,}, {minutes}:{seconds:02} left")

        return advance

    def say(self, text: object = "", style: str = "") -> None:
        """Print a line of the result."""
        self._out.print(plain(text, style))

    def report(self, *parts: tuple[str, str]) -> None:
        """Print a warning or an error that is part of the result, in styled parts."""
        if not self._json:  # --quiet keeps these
            _console(stderr=False).print(*(plain(text, style) for text, style in parts if text))

    def table(
        self, header: Sequence[str], rows: Iterable[Sequence[object]], texts: int = 1
    ) -> None:
        """Print aligned columns, never wrapped. The first `texts` are aligned left."""
        lines = [
            [plain(name, "dim") for name in header],
            *([plain(c) for c in row] for row in rows),
        ]
        widths = [max(cell.cell_len for cell in column) for column in zip(*lines, strict=True)]
        self.say()
        for line in lines:
            for position, (cell, width) in enumerate(zip(line, widths, strict=True)):
                cell.align("left" if position < texts else "right", width)
            joined = Text("  ").join([Text(), *line])
            joined.rstrip()
            self._out.print(joined)

    def tables_by_value(self, summary: dict[str, Any]) -> None:
        """Print the tables of --by."""
        for column, rows, note in breakdowns(summary):
            self.table((f"By {column}", *HEADER), rows)
            if note:
                self.say(f"  {note}", "dim")

    def tables_of_boxes(self, summary: dict[str, Any]) -> None:
        for header, rows in box_tables(summary):
            self.table(header, rows)
        for line in box_scores(summary):
            self.say(line)

    def finish(self, summary: dict[str, Any], *next_command: object) -> None:
        """End with the next command to run or, under --json, with the summary."""
        if self._json:
            typer.echo(json.dumps(summary, indent=2))
        if next_command:
            self.say(f"Next: {command_line(*next_command)}", "bold")
