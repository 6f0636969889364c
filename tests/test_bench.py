import json

import numpy as np
import pandas as pd
import pytest
from samples import blobs, write_supplied
from typer.testing import CliRunner

import labelclean
from labelclean import Grid, InputError, TrainOptions
from labelclean.cli.app import app
from labelclean.study import projection, tables
from labelclean.study.cells import Cell

SHORT = TrainOptions(epochs=8)


@pytest.fixture(autouse=True)
def without_umap(monkeypatch, request):
    if "umap" not in request.node.name:  # it compiles for half a minute
        monkeypatch.setattr(projection, "find_spec", lambda _: None)


def study(separation=5, **grid):
    rows, features = write_supplied(*blobs([60] * 4, separation))
    grid = {"types": ("uniform",), "rates": (0.3,), "seeds": 1} | grid
    return labelclean.bench(rows, features=features, grid=Grid(**grid), training=SHORT)


def test_the_default_grid_is_the_published_one():
    assert Grid() == Grid(
        types=("uniform", "asym"),
        sparsities=(0.25, 0.75),
        rates=(0.1, 0.3, 0.5, 0.7),
        seeds=3,
        split=(80, 10, 10),
    )


def test_a_study_writes_tables_plots_and_advice():
    result = study(types=("uniform", "instance"), rates=(0.1, 0.3), imbalances=(1, 2), seeds=2)
    assert (len(result.results), len(result.means)) == (64, 32)
    assert result.results["true_noise"].to_numpy() == pytest.approx(
        result.results["rate"], abs=0.01
    )
    assert result.results["accuracy_clean"].mean() > 0.9
    best = result.results.groupby("method")["f1"].mean().idxmax()
    assert result.summary["recommended"]["rows.csv"]["method"] == best
    assert result.means["cluster"].nunique() == 5
    assert sorted(file.name for file in result.out.glob("*.png")) == [
        "curves-1.png",
        "curves-2.png",
        "map.png",
    ]
    assert (result.out / "report.html").read_text().count("data:image/png") == 3
    assert "umap-learn" in result.summary["warnings"][-1]


def test_a_cell_is_what_inject_and_detect_give():
    row = study(separation=3, methods=("aum",)).results.iloc[0]
    noisy = labelclean.inject("rows.csv", split=(80, 10, 10)).out
    summary = labelclean.detect(
        noisy, method="aum", features="features.npy", training=SHORT
    ).summary
    assert row["f1"] == summary["splits"]["train"]["evaluation"]["f1"] < 1


def test_a_study_resumes_but_never_on_other_data(monkeypatch):
    ran = []

    def counted(self, name, parameters, filtered=Cell._filtered):
        ran.append(name)
        return filtered(self, name, parameters)

    monkeypatch.setattr(Cell, "_filtered", counted)
    first = study(methods=("cl",))
    assert study(methods=("cl", "aum")).results[:1].equals(first.results)
    study(separation=4, methods=("cl",))
    assert ran == ["cl", "aum", "cl"]


def test_wins_and_losses_by_hand():
    means = pd.DataFrame(
        {"dataset": "d", "imbalance": 1, "noise": "u", "rate": [0.1] * 3 + [0.3] * 3}
    )
    means = means.assign(
        identifiable=True, method=list("abc") * 2, **dict.fromkeys(tables.METRICS, 0.5)
    )
    means = means.assign(f1=[0.9, 0.897, 0.5, 0.7, 0.8, 0.8], noise_delta=[-0.2, 0.1, 0.15] * 2)
    counts = tables.wins_and_losses(means).set_index("metric")[
        ["wins", "within_half_a_point", "losses"]
    ]
    assert counts.loc["f1"].values.tolist() == [[1, 1, 1], [1, 2, 0], [1, 1, 1]]
    assert counts.loc["noise_delta"].values.tolist() == [[0, 0, 2], [2, 2, 0], [0, 0, 0]]
    advice = tables.recommend(means)["d"]
    assert (advice["method"], advice["by_rate"]) == ("b", {"0.1": "a", "0.3": "b"})


def test_umap_keeps_like_results_together(monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")  # on 30 points, compiling is all of the time
    good = np.arange(30) < 15
    values = good[:, None] + np.random.default_rng(0).normal(0, 0.01, (30, len(tables.METRICS)))
    places = projection.project(pd.DataFrame(values, columns=tables.METRICS), 0)[
        ["x", "y"]
    ].to_numpy()
    gaps = np.linalg.norm(places[:, None] - places, axis=2) + np.diag([np.inf] * 30)
    assert np.array_equal(good[gaps.argmin(axis=1)], good)


def test_several_folders_from_the_command_line(photos, tiny_weights):
    other = labelclean.inject(photos, rate=0, split=(80, 20), out="other").out
    grid = "--rates 0,0.2 --types uniform --methods cl --seeds 1"
    words = f"bench {photos} {other} {grid} --input-size 28"
    result = CliRunner().invoke(app, [*words.split(), "--weights", str(tiny_weights)])
    assert "On photos, use --method cl" in result.stdout
    assert "other has no test rows" in result.stderr
    with open("labelclean-out/bench/summary.json") as summary:
        assert json.load(summary)["setting_count"] == 4


@pytest.mark.parametrize(
    "grid", [{"rates": (10,)}, {"methods": ("knn",)}, {"types": ()}, {"seeds": 0}]
)
def test_a_bad_grid_is_named(grid):
    with pytest.raises(InputError, match=f"--{next(iter(grid))}"):
        Grid(**grid)


def test_a_cell_that_is_too_small_is_left_out_and_no_noise_earns_no_advice():
    result = study(methods=("cl",), rates=(0,), imbalances=(1, 1000))
    assert result.results["imbalance"].tolist() == [1]
    assert "imbalance 1000" in result.summary["warnings"][0]
    assert result.summary["recommended"] == {}
