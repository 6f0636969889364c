"""The default method's estimate of its own error, beside its disputes with the true labels."""

from pathlib import Path
from unittest import mock

import pandas as pd
from common import arguments, clean_rows, detect, plant, print_table

from labelclean.methods.posterior import estimation

SETS = (
    "eurosat",
    "ucmerced",
    "grocery",
    "cifar10n/aggregate.csv",
    "cifar100n/manifest.csv",
    "elpv",
)
NOISES = ({"rate": 0}, {"rate": 0.1}, {"rate": 0.1, "type": "instance"})


def measure(rows: pd.DataFrame, work: Path) -> list[str]:
    cells = []
    for noise in NOISES:
        with mock.patch.object(estimation, "verdict_of", wraps=estimation.verdict_of) as spy:
            summary = detect(plant(rows, work, **noise), work, report_limit=0).summary
        own_error = spy.call_args_list[0].args[3]
        if not cells:
            cells += [1 - summary["held_out_accuracy"], own_error.allowed]
        cells.append(own_error.likely)
    return [f"{cell:.1%}" for cell in cells]


def main() -> None:
    args = arguments(__doc__, SETS, peer=False)
    header = ("Set", "Held-out error", "Allowed", "Likely", "At 10% uniform", "At 10% instance")
    print_table(
        header,
        (
            (name.partition("/")[0], *measure(clean_rows(args.data / name, args.work), args.work))
            for name in args.sets
        ),
    )


if __name__ == "__main__":
    main()
