"""`labelclean bench-det`."""

from pathlib import Path
from typing import Annotated, Any

import labelclean
from labelclean.cli import options
from labelclean.cli.terminal import Terminal, opener
from labelclean.cli.train_det import Validation, detector_options
from labelclean.settings import DetectorGrid

EXAMPLES = options.examples(
    "labelclean bench-det DOTA/ --rates 0,0.4 --losses plain,dld,cleaned",
    "labelclean bench-det DOTA/ --topks 0.03,0.05,0.07,0.1 --offsets -8,-4,4,8",
    "labelclean bench-det train.json --val val.json --model roi-transformer --seeds 3",
)

_grid = options.in_panel("Grid")
_PUBLISHED = DetectorGrid()


def _grid_options(
    rates: Annotated[
        str,
        _grid(
            "Noise rates. 0 trains once, on the labels as they are.", "LIST", "--rates", "--rate"
        ),
    ] = options.typed(_PUBLISHED.rates),
    losses: Annotated[
        str, _grid("smoothing is by 0.1; cleaned runs detect first.", "LIST", "--losses", "--loss")
    ] = options.typed(_PUBLISHED.losses),
    topks: Annotated[
        str | None,
        _grid(
            "More shares for DLD to decay.",
            "LIST",
            "--topks",
            "--topk",
            show_default="only 0.05; from 40% noise, 0.07",
        ),
    ] = None,
    offsets: Annotated[
        str | None,
        _grid(
            "More starts for the decay, from the end of early learning: in epochs or, in a "
            "run of under 36, in 36ths of it.",
            "LIST",
            "--offsets",
            "--offset",
            show_default="only 0",
        ),
    ] = None,
    el: Annotated[
        float | None,
        _grid("The end of early learning.", "EPOCH", show_default="where accuracy flattens"),
    ] = None,
    seeds: Annotated[int, _grid("How many seeds.", "N")] = _PUBLISHED.seeds,
    seed: Annotated[int, _grid("The first of them.", "N")] = _PUBLISHED.seed,
) -> DetectorGrid:
    lists: dict[str, Any] = {
        "rates": options.numbers("--rates", rates, float),
        "losses": options.words(losses),
        "topks": options.numbers("--topks", topks, float) or (),
        "offsets": options.numbers("--offsets", offsets, int) or (),
    }
    return DetectorGrid(el=el, seeds=seeds, seed=seed, **lists)


@options.command(
    grid=_grid_options,
    detector=detector_options,
    reading=options.read_options,
    embedding=options.backbone_options,
    terminal=options.terminal_options,
)
def run(
    data: options.Data = Path(),
    *,
    val: Validation = None,
    out: options.Out = None,
    grid: DetectorGrid,
    terminal: Terminal,
    **groups: Any,
) -> None:
    """Compare a detector's losses on your data, under planted noise. Run it again to resume."""
    study = labelclean.bench_det(
        data,
        val=val,
        out=out,
        grid=grid,
        observer=terminal,
        **groups,
    )
    for table in study.tables:
        terminal.say()
        terminal.say(f"{table.title}: validation mAP50, in percent", "bold")
        terminal.table(table.header, table.rows)
    terminal.say()
    if grid.seeds == 1:
        terminal.say("Seeds alone can differ by several points. To see how much, pass --seeds 3.")
    terminal.say(f"Wrote tables.md, results.csv and each run's checkpoint in {study.out}")
    terminal.finish(study.summary, *opener(study.out / "tables.md"))
