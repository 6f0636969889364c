"""Embedding beside a plain timm loop with DataLoader workers and autocast: same model and size."""

import tempfile
import time
from pathlib import Path

import timm
import torch
from common import arguments, print_table
from torchvision import datasets, transforms

from labelclean import EmbedOptions, Observer, ReadOptions
from labelclean.cleaning.evidence import gather
from labelclean.formats import read_dataset
from labelclean.probe.backbones import resolve_backbone
from labelclean.runtime.device import choose_device, choose_dtype, describe
from labelclean.runtime.optimising import mixed_precision
from labelclean.runtime.parallel import core_count

DEVICE = choose_device("auto")
DTYPE = choose_dtype("auto", DEVICE)


def plain(folder: Path) -> int:
    backbone = resolve_backbone(EmbedOptions())
    side = backbone.side_px
    model = timm.create_model(backbone.name, pretrained=True, num_classes=0, img_size=side)
    normalise = transforms.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    prepare = transforms.Compose(
        [transforms.Resize((side, side)), transforms.ToTensor(), normalise]
    )
    images = datasets.ImageFolder(folder, prepare)
    loader = torch.utils.data.DataLoader(images, 64, num_workers=min(8, core_count()))
    model.to(DEVICE).eval()
    with torch.no_grad(), mixed_precision(DEVICE, DTYPE):
        return len(torch.cat([model(batch.to(DEVICE)).cpu() for batch, _ in loader]))


def ours(folder: Path) -> int:
    with tempfile.TemporaryDirectory() as cache:
        dataset = read_dataset(folder, ReadOptions(), Observer())
        return len(gather(dataset, EmbedOptions(cache_dir=cache), Observer()).faults)


def main() -> None:
    args = arguments(__doc__, ("eurosat", "ucmerced"), peer=False)
    torch.zeros(1, device=DEVICE)  # starting a GPU is no part of either

    def compare(name: str) -> tuple[str, ...]:
        rates = []
        for embed in (plain, ours):
            started = time.perf_counter()
            rates.append(embed(args.data / name) / (time.perf_counter() - started))
        figures = (f"{rates[0]:.0f}", f"{rates[1]:.0f}", f"{rates[1] / rates[0]:.1f}x")
        return name, describe(DEVICE, DTYPE), *figures

    print_table(
        ("Set", "Device", "Plain, a second", "labelclean", "Ratio"), map(compare, args.sets)
    )


if __name__ == "__main__":
    main()
