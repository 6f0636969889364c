"""A fine-tuning epoch beside a plain fp32 ImageFolder loop: same model, size and batch."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import timm
import torch
from common import arguments, print_table
from torchvision import datasets, transforms

import labelclean
from labelclean.settings import FINETUNED_BACKBONE

EPOCHS, BATCH_SIZE = 3, 32


class EpochClock(labelclean.Observer):
    """Notes when each epoch of training ends, checkpoint included."""

    def __init__(self) -> None:
        self.times: list[float] = []

    @contextmanager
    def progress(self, description: str, total: int) -> Iterator[Callable[[int], None]]:
        times = self.times if description == "Training" else []
        times.append(time.perf_counter())
        yield lambda steps: times.append(time.perf_counter())


def ours(folder: Path, side: int, work: Path) -> list[float]:
    clock = EpochClock()
    labelclean.train(
        folder,
        out=work / "train",
        record=[],
        overwrite=True,
        training=labelclean.TrainOptions(probe="finetune", epochs=EPOCHS),
        embedding=labelclean.EmbedOptions(input_size=side, batch_size=BATCH_SIZE),
        observer=clock,
    )
    return clock.times


def plain(folder: Path, side: int) -> list[float]:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    normalise = transforms.Normalize(
        timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD
    )
    prepare = transforms.Compose(
        [transforms.Resize((side, side)), transforms.ToTensor(), normalise]
    )
    images = datasets.ImageFolder(folder, prepare)
    loader = torch.utils.data.DataLoader(images, BATCH_SIZE, shuffle=True, num_workers=2)
    model = timm.create_model(FINETUNED_BACKBONE, pretrained=True, num_classes=len(images.classes))
    optimiser = torch.optim.Adam(model.to(device).parameters(), lr=1e-5)
    times = [time.perf_counter()]
    for _ in range(EPOCHS):
        for batch, labels in loader:
            loss = torch.nn.functional.cross_entropy(model(batch.to(device)), labels.to(device))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        loss.item()  # waits for a GPU
        times.append(time.perf_counter())
    return times


def main() -> None:
    args = arguments(__doc__, ("eurosat:64", "ucmerced:128"), peer=False)

    def compare(entry: str) -> tuple[str, ...]:
        name, side = entry.split(":")
        runs = plain(args.data / name, int(side)), ours(args.data / name, int(side), args.work)
        slow, fast = (statistics.median(b - a for a, b in pairwise(times)) for times in runs)
        return name, f"{side} px", f"{slow:.1f} s", f"{fast:.1f} s", f"{slow / fast:.1f}x"

    print_table(("Set", "Size", "Plain loop", "labelclean", "Ratio"), map(compare, args.sets))


if __name__ == "__main__":
    main()
