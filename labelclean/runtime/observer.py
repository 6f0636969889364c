"""How work tells its caller what is happening, without printing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Observer:
    """Receives a run's messages and progress. Override what you need; the base ignores all."""

    def info(self, message: str) -> None:
        """Receive a fact about the run, such as what was read."""

    def warn(self, message: str) -> None:
        """Receive a warning that the user should see."""

    @contextmanager
    def progress(self, description: str, total: int) -> Iterator[Callable[[int], None]]:
        """Wrap a long piece of work. The yielded function counts finished steps."""
        yield lambda steps: None


class Recorder(Observer):
    """Passes everything on to another observer, and keeps the warnings for the summary."""

    def __init__(self, listener: Observer | None) -> None:
        self._listener = listener or Observer()
        self.warnings: list[str] = []

    def info(self, message: str) -> None:
        self._listener.info(message)

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
            self._listener.warn(message)

    @contextmanager
    def progress(self, description: str, total: int) -> Iterator[Callable[[int], None]]:
        with self._listener.progress(description, total) as advance:
            yield advance
