"""Carrying the options that a user typed over into the next command."""

from collections.abc import Iterator

import typer


def typed_options(context: typer.Context, without: tuple[str, ...]) -> Iterator[object]:
    """Yield the words of each option on the command line, except for the named parameters."""
    for parameter in context.command.params:
        name, option = parameter.name or "", parameter.opts[0]
        source = context.get_parameter_source(name)
        if (
            name in without
            or not option.startswith("-")
            or not source
            or source.name != "COMMANDLINE"
        ):
            continue
        value = context.params[name]
        if isinstance(value, bool):
            yield option if value else parameter.secondary_opts[0]
        else:
            for each in value if parameter.multiple else [value]:
                yield from (option, each)
