"""Giving a split to the parts of a dataset whose names do not say one."""

from collections.abc import Mapping

from labelclean.errors import InputError
from labelclean.wording import listing


def unnamed_parts(splits: Mapping[str, str], where: object) -> list[str]:
    """Check the parts of a dataset, each with the split that its name says or "". Return notes.

    A part beside a training split may be held out, so it is refused. Beside held-out splits
    alone, it is what remains for training.
    """
    unnamed = [part or "." for part, split in splits.items() if not split]
    named = [part for part, split in splits.items() if split]
    if not unnamed or not named:
        return []
    if "train" in splits.values():
        raise unknown_split(unnamed, named, where)
    return [
        f"Read as training data, since only {listing(named, 3)} is held out: {listing(unnamed)}"
    ]


def unknown_split(unnamed: list[str], named: list[str], where: object) -> InputError:
    return InputError(
        f"{where}: cannot tell the split of {listing(unnamed)}, beside {listing(named, 3)}. Add "
        "_train, _val or _test to the name, or move it out of the dataset."
    )
