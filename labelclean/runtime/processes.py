"""The processes that `torchrun` starts. Without it there is one, and all of this does nothing."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch


# One process may still be decoding a large dataset's scenes when the others are done.
_PATIENCE = timedelta(hours=6)


@dataclass(frozen=True)
class ProcessGroup:
    """This process's place among those that share the work."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0

    @staticmethod
    def from_environment() -> ProcessGroup:
        # Clusters set RANK for jobs of their own, so look for torchrun itself.
        if "TORCHELASTIC_RUN_ID" not in os.environ:
            return ProcessGroup()
        return ProcessGroup(
            *(int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"))
        )

    @property
    def leads(self) -> bool:
        """Only the leader reports and writes."""
        return self.rank == 0

    def share[Item](self, items: Sequence[Item]) -> Sequence[Item]:
        return items[self.rank :: self.size]

    @contextmanager
    def joined(self, device: torch.device | None = None) -> Iterator[None]:
        """Connect the processes for as long as the block runs."""
        from torch import distributed

        if self.size == 1 or distributed.is_initialized():
            yield
            return
        on_cuda = device is not None and device.type == "cuda"
        distributed.init_process_group(
            "nccl" if on_cuda else "gloo", timeout=_PATIENCE, device_id=device if on_cuda else None
        )
        try:
            yield
        finally:
            distributed.destroy_process_group()

    def all_gather[Item](self, results: list[Item]) -> list[Item]:
        """Wait for everyone's results for their `share`, and put them back in the items' order."""
        if self.size == 1:
            return results
        from torch import distributed

        shares: list[Any] = [None] * self.size
        distributed.all_gather_object(shares, results)
        return [shares[n % self.size][n // self.size] for n in range(sum(map(len, shares)))]

    def barrier(self) -> None:
        """Return once every process has got this far."""
        self.all_gather([])

    def broadcast(self, values: torch.Tensor) -> None:
        """Overwrite a tensor with the leader's."""
        if self.size > 1:
            from torch import distributed

            distributed.broadcast(values, src=0)

    def summed(self, values: torch.Tensor) -> torch.Tensor:
        if self.size > 1:
            from torch import distributed

            distributed.all_reduce(values)
        return values
