"""The map of results: methods and settings with like outcomes lie together, in clusters."""

import warnings
from importlib.util import find_spec
from string import ascii_uppercase

import numpy as np
import pandas as pd

_FILTERING_METRICS = ["precision", "recall", "remaining_noise", "noise_delta", "smape"]
_CLUSTERS = 5
_FEWEST_POINTS = 6


def projection_name() -> str:
    """UMAP is an extra, since it brings a compiler with it. Without it, PCA draws the map."""
    return "UMAP" if find_spec("umap") else "PCA"


def project(means: pd.DataFrame, seed: int) -> pd.DataFrame | None:
    """Add `x`, `y` and `cluster` to each row, or return None if there are too few for a map."""
    values = means[_FILTERING_METRICS].fillna(0).to_numpy(dtype=float)
    if len(np.unique(values, axis=0)) < _FEWEST_POINTS:
        return None
    from sklearn.cluster import AgglomerativeClustering
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import scale

    points = scale(values)
    # Clustered on the metrics themselves: a map distorts distances.
    clusters = AgglomerativeClustering(min(_CLUSTERS, len(points) // 3)).fit_predict(points)
    best_first = (-means["f1"].fillna(0).groupby(clusters).mean()).rank(method="first").astype(int)
    with warnings.catch_warnings(action="ignore"):  # UMAP remarks on seeds, and on its own extras
        if projection_name() == "UMAP":
            from umap import UMAP

            neighbours = min(15, len(points) - 1)
            places = UMAP(neighbours, init="pca", random_state=seed % 2**32).fit_transform(points)
        else:
            places = PCA(2).fit_transform(points)
    names = [ascii_uppercase[best_first[cluster] - 1] for cluster in clusters]
    return means.assign(x=places[:, 0], y=places[:, 1], cluster=names)


def describe_clusters(projection: pd.DataFrame) -> pd.DataFrame:
    """Say what is in each cluster, and how it fared."""

    def tally(values: pd.Series[str]) -> str:
        return ", ".join(f"{name} ({count})" for name, count in values.value_counts().items())

    rows = projection.assign(
        gain=projection["accuracy"] - projection["accuracy_unfiltered"],
        rate=projection["rate"].map("{:.0%}".format),
    )
    return (
        rows.groupby("cluster")
        .agg(
            methods=("method", tally),
            rates=("rate", tally),
            f1=("f1", "mean"),
            remaining_noise=("remaining_noise", "mean"),
            noise_delta=("noise_delta", "mean"),
            accuracy_gain=("gain", "mean"),
        )
        .reset_index()
    )
