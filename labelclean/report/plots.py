"""Plots, as PNG bytes."""

import io
import warnings

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from labelclean.arrays import Floats

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00")
_METHODS = {"posterior": "o", "topofilter": "s", "aum": "^", "cl": "D"}
_ROWS = {
    "f1": "F1",
    "remaining_noise": "Remaining noise",
    "noise_delta": "Flagged minus true noise",
    "accuracy": "Test accuracy, retrained",
}
_PRECISIONS = {
    "map50": "validation",
    "mapc": "right training labels (mAPC)",
    "mapi": "wrong training labels (mAPI)",
}
_REFERENCES = {"accuracy_unfiltered": ("unfiltered", "--"), "accuracy_clean": ("clean labels", ":")}


def curves(results: pd.DataFrame) -> bytes:
    """Plot one dataset's metrics against the noise rate. Bands span the seeds."""
    noises = results["noise"].unique().tolist()
    metrics = [metric for metric in _ROWS if results[metric].notna().any()]
    size = (max(6.5, 3.3 * len(noises) + 0.6), 2.3 * len(metrics) + 0.7)
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(len(metrics), len(noises), sharex=True, sharey="row", squeeze=False)
    for column, noise in enumerate(noises):
        rows = results[results["noise"] == noise]
        grid[0, column].set_title(noise)
        grid[-1, column].set_xlabel("Noise rate")
        for axes, metric in zip(grid[:, column], metrics, strict=True):
            _draw_metric(axes, rows, metric)
    for axes, metric in zip(grid[:, 0], metrics, strict=True):
        axes.set_ylabel(_ROWS[metric])
    figure.legend(
        *grid[-1, 0].get_legend_handles_labels(), loc="outside upper center", ncols=6, frameon=False
    )
    return _png(figure)


def _draw_metric(axes: Axes, rows: pd.DataFrame, metric: str) -> None:
    for colour, (method, marker) in zip(_COLOURS, _METHODS.items(), strict=False):
        seeds = rows[rows["method"] == method].groupby("rate")[metric].agg(["mean", "min", "max"])
        if len(seeds):
            axes.plot(seeds["mean"], color=colour, marker=marker, markersize=4, label=method)
            axes.fill_between(seeds.index, seeds["min"], seeds["max"], color=colour, alpha=0.2)
    for column, (name, dashes) in _REFERENCES.items() if metric == "accuracy" else ():
        axes.plot(rows.groupby("rate")[column].mean(), dashes, color="#444", marker=".", label=name)
    axes.set_xticks(rows["rate"].unique())
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _lighten(axes)


def result_map(projected: pd.DataFrame) -> bytes:
    """Plot the map: colour is the cluster, shape the method, and size the noise rate."""
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes, keys = figure.subplots(), []
    for colour, (name, members) in zip(_COLOURS, projected.groupby("cluster"), strict=False):
        keys.append(Line2D([], [], color=colour, linewidth=6, label=f"cluster {name}"))
        for method, rows in members.groupby("method"):
            marker, sizes = _METHODS[str(method)], 15 + 130 * rows["rate"]
            axes.scatter(
                rows["x"], rows["y"], sizes, colour, marker=marker, alpha=0.75, linewidths=0
            )
    for method in projected["method"].unique():
        keys.append(
            Line2D([], [], color="#444", marker=_METHODS[method], linestyle="", label=method)
        )
    figure.legend(handles=keys, loc="outside right upper", frameon=False)
    axes.set(xticks=[], yticks=[])
    return _png(figure)


def training_curves(
    history: pd.DataFrame, accuracy: tuple[Floats, Floats], endpoint: float | None
) -> bytes:
    """Plot a detector's training. `accuracy` holds epochs, which may be fractions, and values."""
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    panels = figure.subplots(1, 3, sharex=True)
    panels[0].plot(history["epoch"], history["loss"], ".-", color="black")
    panels[1].plot(*accuracy, ".-", color="black")
    for colour, (column, name) in zip(_COLOURS, _PRECISIONS.items(), strict=False):
        if column in history and history[column].notna().any():
            panels[2].plot(history["epoch"], history[column], ".-", color=colour, label=name)
    titles = ("Training loss, before decay", "Training accuracy, on the given labels", "mAP50")
    for axes, title in zip(panels, titles, strict=True):
        if endpoint is not None:
            name = f"end of early learning, {endpoint:.3g}"
            axes.axvline(endpoint, color="#444", linestyle="--", label=name)
        axes.set(title=title, xlabel="Epoch", xlim=(0, 1.03 * max(len(history), endpoint or 0)))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        _lighten(axes)
    panels[2].set_ylim(-0.02, 1.02)
    figure.legend(
        *panels[2].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False
    )
    return _png(figure)


def _lighten(axes: Axes) -> None:
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)


def _png(figure: Figure) -> bytes:
    stream = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # such as a flat axis, with one rate
        figure.savefig(stream, format="png", dpi=110)
    return stream.getvalue()
