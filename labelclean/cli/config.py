"""Defaults from `labelclean.toml`, or from `[tool.labelclean]` in `pyproject.toml`."""

import difflib
import tomllib
from pathlib import Path
from typing import Any

import typer

from labelclean.errors import InputError


def load_defaults(context: typer.Context) -> dict[str, dict[str, Any]]:
    """Return each command's defaults. A top-level key serves every command that has the option."""
    file, settings = _read()
    commands = getattr(context.command, "commands")  # noqa: B009 (typer hides the group's class)
    options = {name: _options_of(command) for name, command in commands.items()}
    shared = {
        key: value
        for key, value in settings.items()
        if not isinstance(value, dict) or key == "severity"
    }
    _require_known(file, shared, {key for known in options.values() for key in known})
    sections = {_spelt(key): value for key, value in settings.items() if key not in shared}
    _require_known(file, sections, set(options))
    defaults = {}
    for name, known in options.items():
        own = sections.get(name, {})
        _require_known(f"{file}, for {name}", own, set(known))
        given = [(_spelt(key), value) for key, value in (*shared.items(), *own.items())]
        defaults[name] = {
            known[key].name: _as_typed(value, known[key]) for key, value in given if key in known
        }
    return defaults


def _read() -> tuple[Path, dict[str, Any]]:
    own = Path("labelclean.toml")
    file = own if own.is_file() else Path("pyproject.toml")
    if not file.is_file():
        return file, {}
    try:
        settings = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{file}: {error}. Mend it; it must be UTF-8 TOML.") from error
    tools = settings.get("tool")
    nested = tools.get("labelclean") if isinstance(tools, dict) else None
    return file, (isinstance(nested, dict) and nested) or (settings if file == own else {})


def _options_of(command: Any) -> dict[str, Any]:
    """Map each option, spelt as on the command line, to its parameter."""
    return {_spelt(parameter.opts[0]): parameter for parameter in command.params}


def _spelt(key: str) -> str:
    return key.lstrip("-").replace("_", "-").lower()


def _as_typed(value: Any, parameter: Any) -> str | list[str]:
    """Values go through the same parsing and checks as on the command line."""
    if isinstance(value, dict):
        value = [f"{key}={part}" for key, part in value.items()]
    values = [str(part) for part in (value if isinstance(value, list) else [value])]
    return values if parameter.nargs == -1 or parameter.multiple else ",".join(values)


def _require_known(place: object, keys: Any, known: set[str]) -> None:
    for key in keys:
        if _spelt(key) not in known:
            close = difflib.get_close_matches(_spelt(key), known, n=1)
            advice = f"Did you mean `{close[0]}`?" if close else "Remove it."
            raise InputError(f"{place}: `{key}` is not a setting. {advice}")
