"""The noise among tags: its range, and its level in parts of a dataset.

Arrays have an entry for each tag that is given or may be missing. `errors` are the chances of a
mistake, and `weights` say how much each entry counts among the tags.
"""

import numpy as np

from labelclean.arrays import Floats, Ints, Mask

# Mistakes can hide among the model's own errors: this share of those.
_HIDDEN_SHARE = 0.3
_OWN_DEVIATION = 0.15  # of the estimate, as a share of itself
_PRIOR_MISTAKES, _ROUNDS = 2, 20


def noise_interval(errors: Floats, weights: Floats, disputed: Mask) -> list[float] | None:
    """`disputed` marks where the image alone speaks against what is given."""
    if not (total := float(weights.sum())):
        return None
    estimate, own_error = errors.sum() / total, (disputed * (1 - errors)).sum() / total
    hidden = _HIDDEN_SHARE * own_error
    margin = _OWN_DEVIATION * estimate + 2 * np.sqrt(errors @ (1 - errors)) / total
    return [
        max(float(estimate - margin - hidden / 2), 0),
        min(float(estimate + margin + hidden), 1),
    ]


def errors_by_part(errors: Floats, parts: Ints, sizes: Floats) -> Floats:
    """Let each part, such as an annotator's, have a rate of its own. `sizes` count their tags.

    Under one rate for all, the mistakes that cannot be seen would be shared out evenly.
    """
    expected = errors.sum() * sizes / max(float(sizes.sum()), 1)
    own = errors
    for _ in range(_ROUNDS):
        found = np.bincount(parts, own, len(sizes))
        odds = errors * ((found + _PRIOR_MISTAKES) / (expected + _PRIOR_MISTAKES))[parts]
        own = odds / (odds + 1 - errors)
    return own
