"""Which scenes may not vouch for each other: copies, and frames that show the same place."""

import numpy as np
from scipy.cluster.hierarchy import linkage

from labelclean.arrays import Floats, Ints, Mask, join_groupings, unit_rows
from labelclean.boxes.tokens import Codes, decode

FOLDS = 6

_LAYOUT_SIDE = 4
# Cosines of layouts. Unrelated scenes of one kind stay below the first, and neighbours in a video
# lie above it. Scenes down to the second share a fold, so that few need leaving out.
_NEAR, _ALIKE = 0.45, 0.35


def layout_of(codes: Codes) -> Floats:
    """Describe what lies where in a scene, apart from what the scene shows as a whole."""
    rows, columns = (
        np.linspace(0, cells, 4 * _LAYOUT_SIDE, endpoint=False).astype(int)
        for cells in codes.shape[:2]
    )
    tokens = decode(codes[np.ix_(rows, columns)])
    late = tokens[..., tokens.shape[-1] // 2 :].reshape(_LAYOUT_SIDE, 4, _LAYOUT_SIDE, 4, -1)
    return np.asarray((late.mean(axis=(1, 3)) - late.mean(axis=(0, 1, 2, 3))).ravel())


class Folds:
    """Divides the scenes that are learnt from, given their layouts and known groups."""

    def __init__(self, layouts: Floats, groups: Ints) -> None:
        self._centre, self._groups = layouts.mean(axis=0), groups
        self._layouts = unit_rows(layouts - self._centre)
        self._likeness = self._layouts @ self._layouts.T
        runs = join_groupings(self._runs(), groups)
        sizes, loads = np.bincount(runs), np.zeros(FOLDS, dtype=int)
        fold_of_run = np.zeros(len(sizes), dtype=int)
        for run in np.argsort(-sizes, kind="stable").tolist():
            fold_of_run[run] = loads.argmin()
            loads[fold_of_run[run]] += sizes[run]
        self.of_scenes: Ints = fold_of_run[runs]

    def _runs(self) -> Ints:
        """Cluster the scenes, but never into more than fits a fold."""
        count = len(self._layouts)
        runs, members = np.arange(count), [[scene] for scene in range(count)]
        gaps = (1 - self._likeness[np.triu_indices(count, 1)]).clip(min=0)
        for first, second, gap, size in linkage(gaps, "average") if count > 1 else ():
            is_joined = gap < 1 - _ALIKE and size <= count / FOLDS
            members.append([*members[int(first)], *members[int(second)]] if is_joined else [])
            runs[members[-1]] = len(members)
        return runs

    def teachers(self, fold: int) -> Mask:
        """Return the scenes that a fold is judged by. Its near ones are not, up to half of all."""
        others = self.of_scenes != fold
        nearness = self._likeness[~others].max(axis=0, initial=-1)
        limit = max(_NEAR, float(np.median(nearness[others]))) if others.any() else _NEAR
        return np.asarray(others & (nearness <= limit))

    def fold_for(self, layout: Floats, group: int) -> int:
        """A scene that is not learnt from goes with its group, or else with its nearest scene."""
        likeness = self._layouts @ unit_rows(layout[None] - self._centre)[0]
        return int(self.of_scenes[(likeness + 3 * (self._groups == group)).argmax()])
