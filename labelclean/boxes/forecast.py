"""Saying early how long a long check will take."""

from time import perf_counter

from labelclean.runtime.observer import Observer

_MEASURED_SECONDS, _WORTH_SAYING_SECONDS = 5, 90
_LEARNING_SHARE = 0.25  # what the small networks add to the backbone's time


class Forecast:
    """Extrapolates from the few seconds after the first miss in the cache, and speaks once."""

    def __init__(self, total: float, stored_bytes: float, observer: Observer) -> None:
        self._left, self._stored_bytes, self._observer = total, stored_bytes, observer
        self._done, self._started, self._has_spoken = 0.0, 0.0, False

    def advance(self, work: float, was_cached: bool) -> None:
        self._left -= work
        if not self._started:  # the first piece includes loading the network
            self._started = 0 if was_cached else perf_counter()
            return
        self._done += work
        if self._has_spoken or (elapsed := perf_counter() - self._started) < _MEASURED_SECONDS:
            return
        self._has_spoken = True
        seconds = (1 + _LEARNING_SHARE) * self._left * elapsed / self._done
        if seconds > _WORTH_SAYING_SECONDS:
            time = (
                f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.1f} hours"
            )
            self._observer.info(
                f"Checking the boxes will take about {time}, and keep about "
                f"{max(0.1, self._stored_bytes / 1e9):.1f} GB in the cache, from which an "
                "interrupted run goes on. --select can leave the check out."
            )
