"""Telling, without reading a file, that its bytes are as they were."""

import os
import sys
import time

# Windows gives the time of creation in the place of the time of change. A file that is overwritten
# there by one of the same size and date would look untouched.
_HAS_CHANGE_TIMES = sys.platform != "win32"
_SECOND_NS = 10**9
# Longer than a tick of a file system's clock: of the kernel's, and of one that keeps whole seconds.
_FINE_TICK_NS, _COARSE_TICK_NS = _SECOND_NS // 10, 3 * _SECOND_NS


def stamp_of(file: str) -> bytes:
    """Return what any later write to the file will change, or nothing if that is not certain.

    A second write within one tick of the clock leaves a file's times as they were, so a file that
    was written a moment ago has no stamp yet.
    """
    if not _HAS_CHANGE_TIMES:
        return b""
    now = time.time_ns()
    try:
        status = os.stat(file)
    except OSError, ValueError:
        return b""
    modified, changed = status.st_mtime_ns, status.st_ctime_ns
    tick = _FINE_TICK_NS if changed % _SECOND_NS else _COARSE_TICK_NS
    if changed <= 0 or max(modified, changed) > now - tick:
        return b""
    return b"%d %d %d %d" % (status.st_size, status.st_ino, modified, changed)
