"""Groups of options that commands share. A function's parameters declare each group."""

import functools
import inspect
from collections.abc import Callable
from typing import Any


def expanding[Built](
    **groups: Callable[..., Any],
) -> Callable[[Callable[..., Built]], Callable[..., Built]]:
    """Add each group's options to a function, and pass it the group's value under the group's name.

    The function may collect the values that it only hands on in `**groups`.
    """

    def decorate(run: Callable[..., Built]) -> Callable[..., Built]:
        members = {name: inspect.signature(build).parameters for name, build in groups.items()}
        declared = inspect.signature(run).parameters.values()
        own = [p for p in declared if p.name not in groups and p.kind != p.VAR_KEYWORD]
        parameters = [*own, *(p for group in members.values() for p in group.values())]

        @functools.wraps(run)
        def expanded(**given: Any) -> Built:
            built = {
                name: build(**{option: given.pop(option) for option in members[name]})
                for name, build in groups.items()
            }
            return run(**given, **built)

        signature = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in parameters])
        expanded.__dict__["__signature__"] = signature
        expanded.__annotations__ = {p.name: p.annotation for p in parameters}
        return expanded

    return decorate
