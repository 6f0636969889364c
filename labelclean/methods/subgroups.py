"""The noise in parts of a dataset whose levels may differ, such as each annotator's labels."""

import numpy as np
from scipy.special import expit, logit

from labelclean.arrays import Floats, Ints

# Before its labels are seen, a part's log odds of an error lie about this far from the dataset's.
_SPREAD = 1.0
_LARGEST_SHIFT, _BISECTIONS, _EDGE = 12.0, 18, 1e-9


def errors_within(errors: Floats, labels: Ints, parts: Ints) -> Floats:
    """Return the chance that each label is wrong, given the noise level of its own part.

    A method expects one level of noise in each class, which pulls every part towards the average.
    So each part's prior odds are scaled until it holds as many errors as that prior expects.
    """
    prior = (np.bincount(labels, errors) / np.bincount(labels).clip(min=1))[labels]
    posterior_odds, prior_odds = (logit(each.clip(_EDGE, 1 - _EDGE)) for each in (errors, prior))
    shift = np.zeros(parts.max(initial=0) + 1)
    for step in _LARGEST_SHIFT / 2 ** np.arange(1, _BISECTIONS + 1):
        excess = expit(posterior_odds + shift[parts]) - expit(prior_odds + shift[parts])
        shift += step * np.sign(np.bincount(parts, excess, len(shift)) - shift / _SPREAD**2)
    return np.asarray(expit(posterior_odds + shift[parts]))
