"""The choice of device and precision, for what runs in torch."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from labelclean.errors import InputError
from labelclean.runtime.hardware import onednn_may_use
from labelclean.runtime.observer import Observer
from labelclean.runtime.processes import ProcessGroup
from labelclean.settings import Device, Precision

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

_ARCHITECTURE = re.compile(r"(sm|compute)_(\d+)(\d)[af]?")
# MPS, the CPU's allocator, cuBLAS and cuDNN raise a plain RuntimeError that holds one of these.
_NO_MEMORY = re.compile(
    "out of memory|Invalid buffer size|can't allocate memory|not enough memory|ALLOC_FAILED"
)


def choose_device(requested: Device, observer: Observer | None = None) -> torch.device:
    """Return the requested device, or the fastest usable. Under torchrun, each has its own GPU."""
    if requested in ("auto", "cuda") and torch.cuda.is_available():
        if (card := _usable_card()) is not None:
            return card
        major, minor = torch.cuda.get_device_capability()
        fault = (
            f"PyTorch {torch.__version__} has no kernels for the {torch.cuda.get_device_name()} "
            f"(compute capability {major}.{minor}). Install a build that has, from pytorch.org"
        )
        if requested == "cuda":
            raise InputError(f"--device cuda: {fault}, or use --device cpu.")
        (observer or Observer()).warn(f"Using the CPU. {fault}.")
    if requested in ("auto", "mps") and torch.backends.mps.is_available():
        return torch.device("mps")
    if requested not in ("auto", "cpu"):
        raise InputError(f"--device {requested}: PyTorch finds no such device. Use --device cpu.")
    return torch.device("cpu")


def _usable_card() -> torch.device | None:
    processes, count = ProcessGroup.from_environment(), torch.cuda.device_count()
    usable = [index for index in range(count) if _has_kernels(index)]
    if not usable:
        return None
    if processes.local_rank >= len(usable):
        raise InputError(
            f"This machine has {len(usable)} usable GPUs. "
            f"Pass torchrun --nproc-per-node {len(usable)}."
        )
    # Alone, keep the card that a caller has made current.
    if processes.size == 1 and torch.cuda.current_device() in usable:
        return torch.device("cuda", torch.cuda.current_device())
    torch.cuda.set_device(usable[processes.local_rank])
    return torch.device("cuda", usable[processes.local_rank])


def _has_kernels(index: int) -> bool:
    """Machine code runs on later cards of its own generation, and PTX on every later card."""
    built = [found for name in torch.cuda.get_arch_list() if (found := _ARCHITECTURE.match(name))]
    card = torch.cuda.get_device_capability(index)
    return not built or any(  # a ROCm build names no such architectures
        (int(major), int(minor)) <= card and (kind == "compute" or int(major) == card[0])
        for kind, major, minor in (found.groups() for found in built)
    )


def choose_dtype(requested: Precision, device: torch.device) -> torch.dtype:
    """Return the requested precision, or a 16-bit one where the hardware runs it natively.

    Nothing in torch runs in int8, so that counts as `auto`.
    """
    if requested in DTYPES:
        return DTYPES[requested]
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    if device.type == "mps":
        return torch.float16
    # Emulated bf16 is slower than fp32, so ask for the instructions themselves.
    capabilities = torch.cpu.get_capabilities()
    native = any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))
    return torch.bfloat16 if native and onednn_may_use("BF16", "AMX") else torch.float32


def describe(device: torch.device, dtype: torch.dtype) -> str:
    return f"{device.type}, {str(dtype).removeprefix('torch.')}"


def reuse_memory() -> None:
    """Raise glibc's mmap threshold by freeing one large block, which avoids page faults later."""
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")


@contextmanager
def fitting_memory(advice: str = "Pass a smaller --batch-size.") -> Iterator[None]:
    """Name the fix when a batch is too large for the device."""
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, torch.OutOfMemoryError) or _NO_MEMORY.search(str(error)):
            raise InputError(f"The device ran out of memory. {advice}") from error
        raise
