"""Ordered, bounded work on threads. Threads need no pickling, so `spawn` platforms just work."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor


def core_count() -> int:
    """Count the cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def compute_threads() -> int:
    """Count the threads for arithmetic: one for each core, or fewer by OMP_NUM_THREADS."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(asked), core_count()) if asked.isdecimal() and int(asked) else core_count()


def stream[Job, Result](
    work: Callable[[Job], Result],
    jobs: Iterable[Job],
    workers: int,
    prepare_worker: Callable[[], object] | None = None,
) -> Iterator[Result]:
    """Yield work(job) in order, with few jobs in flight so that memory stays flat."""
    pool = ThreadPoolExecutor(workers, initializer=prepare_worker)
    pending: deque[Future[Result]] = deque()
    try:
        for job in jobs:
            pending.append(pool.submit(work, job))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
