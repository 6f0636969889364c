"""The choice of device and precision."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from labelclean.errors import InputError
from labelclean.runtime.processes import ProcessGroup
from labelclean.settings import Device, Precision

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def choose_device(requested: Device) -> torch.device:
    """Return the requested device, or the fastest present. Under torchrun, each has its own GPU."""
    if requested == "cpu":
        return torch.device("cpu")
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if requested != "auto" and not present[requested]:
        raise InputError(f"--device {requested}: PyTorch finds no such device. Use --device cpu.")
    name = next((name for name in present if present[name] and requested in (name, "auto")), "cpu")
    processes = ProcessGroup.from_environment()
    if name != "cuda" or processes.size == 1:
        return torch.device(name)
    if processes.local_rank >= (count := torch.cuda.device_count()):
        raise InputError(f"This machine has {count} GPUs. Pass torchrun --nproc-per-node {count}.")
    torch.cuda.set_device(processes.local_rank)
    return torch.device(name, processes.local_rank)


def choose_dtype(requested: Precision, device: torch.device) -> torch.dtype:
    """Return the requested precision, or a 16-bit one where the hardware runs it natively."""
    if requested != "auto":
        return _DTYPES[requested]
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    if device.type == "mps":
        return torch.float16
    # Emulated bf16 is slower than fp32, so ask for the instructions themselves.
    capabilities = torch.cpu.get_capabilities()
    native = any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))
    return torch.bfloat16 if native else torch.float32


def describe(device: torch.device, dtype: torch.dtype) -> str:
    return f"{device.type}, {str(dtype).removeprefix('torch.')}"


def reuse_memory() -> None:
    """Raise glibc's mmap threshold by freeing one large block, which avoids page faults later."""
    torch.empty(31 << 20, dtype=torch.uint8)


@contextmanager
def fitting_memory(advice: str = "Pass a smaller --batch-size.") -> Iterator[None]:
    """Name the fix when a batch is too large for the device."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise InputError(f"The device ran out of memory. {advice}") from error
