"""`labelclean bench`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import labelclean
from labelclean.cli import options
from labelclean.cli.terminal import Terminal, opener
from labelclean.settings import Grid
from labelclean.wording import percent

EXAMPLES = options.examples(
    "labelclean bench photos/",
    "labelclean bench a/ b/ --rates 0.1,0.3 --methods posterior,cl --seeds 1",
    "labelclean bench photos/ --types uniform,instance --imbalances 1,10",
    "labelclean bench-det DOTA/    (the same for a detector's losses)",
)

_grid = options.in_panel("Grid")
_PUBLISHED = Grid()
_TITLES = {
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "remaining_noise": "Remaining",
    "accuracy": "Accuracy",
    "accuracy_unfiltered": "Unfiltered",
    "accuracy_clean": "Clean",
}


def grid_options(
    types: Annotated[
        str, _grid("Noise types: uniform, asym, instance.", "LIST", "--types", "--type")
    ] = options.typed(_PUBLISHED.types),
    sparsities: Annotated[
        str, _grid("One asym noise for each.", "LIST", "--sparsities", "--sparsity")
    ] = options.typed(_PUBLISHED.sparsities),
    rates: Annotated[str, _grid("Noise rates.", "LIST", "--rates", "--rate")] = options.typed(
        _PUBLISHED.rates
    ),
    imbalances: Annotated[
        str, _grid("Long tails, as for inject; 1 is none.", "LIST", "--imbalances", "--imbalance")
    ] = options.typed(_PUBLISHED.imbalances),
    methods: Annotated[
        str, _grid("The methods to compare.", "LIST", "--methods", "--method")
    ] = options.typed(_PUBLISHED.methods),
    seeds: Annotated[int, _grid("How many seeds.", "N")] = _PUBLISHED.seeds,
    seed: Annotated[int, _grid("The first of them.", "N")] = _PUBLISHED.seed,
    split: Annotated[str, _grid("Used unless the data is already split.", "80/10/10")] = "80/10/10",
) -> Grid:
    fields: dict[str, Any] = {"types": options.words(types), "methods": options.words(methods)}
    lists = {"sparsities": sparsities, "rates": rates, "imbalances": imbalances, "split": split}
    fields |= {name: options.numbers(f"--{name}", text, float) for name, text in lists.items()}
    return Grid(seeds=seeds, seed=seed, **fields)


@options.command(grid=grid_options, **options.ALL_GROUPS)
def run(
    data: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="DATA...", help="Datasets whose labels are right.", show_default="."
        ),
    ] = None,
    *,
    out: options.Out = None,
    features: options.Features = None,
    grid: Grid,
    terminal: Terminal,
    **groups: Any,
) -> None:
    """Compare the methods on your data, under planted noise. Run it again to resume."""
    study = labelclean.bench(
        data or ".",
        out=out,
        grid=grid,
        features=features,
        observer=terminal,
        **groups,
    )
    summary = study.summary
    means = (
        study.means.groupby(["dataset", "method"], sort=False)[list(_TITLES)].mean().reset_index()
    )
    terminal.table(
        ("Means", "Method", *_TITLES.values()),
        ((*row[:2], *map(percent, row[2:])) for row in means.itertuples(index=False)),
        texts=2,
    )
    terminal.table(
        (f"Wins/losses of {summary['setting_count']}", *grid.methods),
        (
            (
                metric.replace("_", " "),
                *(f"{cell['wins']}/{cell['losses']}" for cell in row.values()),
            )
            for metric, row in summary["wins"].items()
        ),
    )
    terminal.say()
    for name, advice in summary["recommended"].items():
        best = advice["method"]
        terminal.say(
            f"On {name}, use --method {best} (mean F1 {percent(advice['mean_f1'][best])})", "bold"
        )
    if not summary["recommended"]:
        terminal.say("No setting had noise that could be found, so no method is recommended.")
    terminal.say(f"Wrote tables, plots and report.html in {study.out}")
    terminal.finish(summary, *opener(study.out / "report.html"))
