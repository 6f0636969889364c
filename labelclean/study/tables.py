"""Means over seeds, wins and losses, and the choice of a method."""

from typing import Any

import pandas as pd

# The columns that name one setting. Every method meets each setting once for each seed.
SETTING = ["dataset", "imbalance", "noise", "rate"]
METRICS = [
    "precision",
    "recall",
    "f1",
    "remaining_noise",
    "noise_delta",
    "smape",
    "accuracy",
    "accuracy_unfiltered",
    "accuracy_clean",
]
# Higher is better once a metric is multiplied by its sign. The delta is judged by its size.
_SIGNS = {
    "precision": 1,
    "recall": 1,
    "f1": 1,
    "remaining_noise": -1,
    "noise_delta": -1,
    "smape": -1,
    "accuracy": 1,
}
_NEARLY_BEST = 0.005


def over_seeds(results: pd.DataFrame) -> pd.DataFrame:
    """Return each method's mean in each setting, with the standard deviation between seeds."""
    cells = results.groupby([*SETTING, "method"], sort=False)
    means = cells[METRICS].mean().join(cells[METRICS].std().add_suffix("_sd"))
    return means.assign(identifiable=cells["identifiable"].all()).reset_index()


def _signed_scores(means: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Return settings by methods, higher being better."""
    table: pd.DataFrame = means.pivot(index=SETTING, columns="method", values=metric)[
        means["method"].unique()
    ]
    table = table.abs() if metric == "noise_delta" else table
    return table.mul(_SIGNS[metric]).dropna(how="all").round(9)


def wins_and_losses(means: pd.DataFrame) -> pd.DataFrame:
    """Count the settings in which each method is best, nearly so, and worst. Ties count for all."""
    rows = []
    for metric in _SIGNS:
        table = _signed_scores(means, metric)
        behind = table.rsub(table.max(axis=1), axis=0)
        last = table.eq(table.min(axis=1), axis=0) & (behind > 0)
        rows += [
            {
                "metric": metric,
                "method": method,
                "wins": int((behind[method] == 0).sum()),
                "within_half_a_point": int((behind[method] <= _NEARLY_BEST).sum()),
                "losses": int(last[method].sum()),
                "settings": len(table),
            }
            for method in table.columns
        ]
    return pd.DataFrame(rows)


def recommend(means: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """Choose, for each dataset, the method with the best mean F1: overall, and at each rate."""
    advice = {}
    # Where the truth cannot be identified, whichever method wins does so by luck.
    means = means[means["identifiable"] & (means["rate"] > 0)]
    for dataset, rows in means.fillna({"f1": 0}).groupby("dataset", sort=False):
        overall = rows.groupby("method", sort=False)["f1"].mean()
        if not overall.any():
            continue
        by_rate = rows.pivot_table(index="rate", columns="method", values="f1", sort=False)
        advice[str(dataset)] = {
            "method": overall.idxmax(),
            "mean_f1": overall.to_dict(),
            "by_rate": {str(rate): name for rate, name in by_rate.idxmax(axis=1).items()},
        }
    return advice
