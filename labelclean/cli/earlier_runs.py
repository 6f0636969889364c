"""Noticing that a command was probably meant for what an earlier one wrote.

This only ever warns or refuses. What is read never depends on earlier runs.
"""

import json
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import typer

from labelclean.cli.hints import typed_options
from labelclean.cli.terminal import Terminal, command_line
from labelclean.errors import InputError
from labelclean.runtime.output import owners_in
from labelclean.settings import OUTPUT_ROOT
from labelclean.wording import counted

_CLEANERS = ("detect", "check")
_CHANGES = ("dropped", "relabelled", "ignored")
_ABOUT_THE_LAYOUT = ("input_format", "path_column", "label_column")  # of the original alone


class _Run(NamedTuple):
    """A finished run that wrote a changed manifest."""

    finished: float
    command: str
    source: Path
    manifest: Path
    changes: int


def mention_earlier_run(
    context: typer.Context, terminal: Terminal, after: Collection[str], even_if_named: bool = False
) -> None:
    """Warn if DATA was not typed, and one of these commands has made a changed version of it."""
    origin = getattr(context.get_parameter_source("data"), "name", "DEFAULT")
    data = Path(context.params["data"] or ".")
    _question_output(context, data, terminal)
    if origin == "COMMANDLINE" and not even_if_named:
        return
    runs = sorted(_runs(context))
    # With no DATA anywhere, the last run is meant, whatever it read.
    related = runs if origin == "DEFAULT" else list(_derived_from(data, runs))
    if not (candidates := [run for run in related if run.command in after]):
        return
    run = candidates[-1]
    if not run.changes or os.path.realpath(run.manifest) == os.path.realpath(data):
        return
    what = {"DEFAULT": "No DATA is named, so this reads the current folder"}.get(
        origin, f"This reads {data}"
    )
    lacking = (
        f"{counted(run.changes, 'wrong label')} that inject planted"
        if run.command == "inject"
        else f"{counted(run.changes, 'change')} that {run.command} made"
    )
    terminal.warn(
        f"{what}, without the {lacking} in {run.manifest}. {_probably_meant(context, run.manifest)}"
    )


def _question_output(context: typer.Context, data: Path, terminal: Terminal) -> None:
    """Of all that `detect` and `check` write, only `cleaned.csv` is the cleaned dataset."""
    folder = data if data.is_dir() else data.parent
    owners = owners_in(folder)
    if owners.get("cleaned.csv") not in _CLEANERS or data.name == "cleaned.csv":
        return
    meant = _probably_meant(context, folder / "cleaned.csv")
    if data.is_dir():
        with suppress(OSError):  # the output may have been written into a dataset's own folder
            names = [name for name in os.listdir(data) if not name.startswith(".")]
            if all(owners.get(name) in _CLEANERS for name in names):
                raise InputError(f"{data} is an output folder, not a dataset. {meant}")
    elif owners.get(data.name) not in _CLEANERS:
        return
    elif data.name == "findings.csv":
        terminal.warn(f"{data} has every sample with its original label, uncleaned. {meant}")
    else:
        raise InputError(f"{data} describes a dataset's problems, and is not the dataset. {meant}")


def _probably_meant(context: typer.Context, manifest: Path) -> str:
    typed = list(typed_options(context, without=_ABOUT_THE_LAYOUT))
    return f"You probably meant: {command_line('labelclean', context.info_name, manifest, *typed)}"


def _derived_from(data: Path, runs: list[_Run]) -> Iterator[_Run]:
    """Yield the runs that read this data, or the output of an earlier one that did."""
    known = {_identity(data)}
    for run in runs:
        if _identity(run.source) in known:
            known.add(_identity(run.manifest))
            yield run


def _identity(data: Path) -> Path:
    """A folder that holds a manifest is that manifest."""
    return Path(os.path.realpath(data.parent if data.name == "manifest.csv" else data))


def _runs(context: typer.Context) -> Iterator[_Run]:
    """Look in the default output folders, those of the settings file, and the current one's."""
    settings = context.find_root().default_map or {}
    folders = {Path(each["out"]) for each in settings.values() if "out" in each}
    for parent in (OUTPUT_ROOT, "."):
        with suppress(OSError), os.scandir(parent) as entries:
            folders |= {Path(entry) for entry in entries if entry.is_dir()}
    for folder in folders:
        owners = owners_in(folder)
        with suppress(OSError, ValueError, KeyError, TypeError):
            if owners.get("noise.json") == "inject":
                yield _read_run("inject", folder / "noise.json", folder, ("changed",))
            if (command := owners.get("cleaned.csv", "")) in _CLEANERS:
                yield _read_run(command, folder / "summary.json", folder / "cleaned.csv", _CHANGES)


def _read_run(command: str, record: Path, manifest: Path, counts: tuple[str, ...]) -> _Run:
    summary = json.loads(record.read_bytes())
    changes = sum(summary[name] for name in counts)
    return _Run(record.stat().st_mtime, command, Path(summary["source"]), manifest, changes)
