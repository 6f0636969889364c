"""What can be told about this machine without importing torch."""

import errno
import os
import platform
import sys
import tempfile
from contextlib import suppress
from glob import glob
from pathlib import Path

# NVIDIA's driver on Linux and on Jetson, AMD's, and any GPU under WSL.
_GPU_FILES = ("/dev/nvidia[0-9]*", "/dev/nvgpu", "/dev/nvhost-gpu", "/dev/kfd", "/dev/dxg")
_WINDOWS_DRIVERS = ("nvcuda.dll", "amdhip64*.dll")
_MASKS = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


def gpu_signs() -> list[str]:
    """List the signs that torch may find a GPU. They change when the cards or their driver do."""
    if sys.platform == "darwin":
        return [platform.mac_ver()[0]] if platform.machine() == "arm64" else []
    patterns = list(_GPU_FILES)
    if system := os.environ.get("SYSTEMROOT"):
        patterns += [os.path.join(system, "System32", name) for name in _WINDOWS_DRIVERS]
    files = sorted(file for pattern in patterns for file in glob(pattern))
    signs = [f"{file} {os.lstat(file).st_ctime_ns}" for file in files]
    return signs and signs + [f"{name}={os.environ.get(name)}" for name in _MASKS]


def has_amx() -> bool:
    """Say whether torch can multiply bf16 in Intel's matrix units."""
    with suppress(OSError):
        return onednn_may_use("AMX") and " amx_bf16" in Path("/proc/cpuinfo").read_text()
    return False


def onednn_may_use(*instructions: str) -> bool:
    """Say whether the environment lets torch's kernels use any of these instruction sets."""
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA") or "ALL"
    return any(name in limit.upper() for name in ("ALL", "DEFAULT", *instructions))


def has_locks(folder: Path) -> bool:
    """Say whether files there can be locked. Lustre, and NFS without its lock daemon, refuse."""
    if sys.platform == "win32":
        return True
    import fcntl

    try:
        with tempfile.TemporaryFile(dir=folder) as trial:
            fcntl.lockf(trial, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
    return True
