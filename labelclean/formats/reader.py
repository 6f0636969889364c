"""What a format offers, so that it can be recognised and read."""

from collections.abc import Callable
from dataclasses import dataclass

from labelclean.dataset.table import Dataset
from labelclean.formats.tree import RelPath, Tree
from labelclean.settings import ReadOptions

Reading = tuple[Dataset, list[str]]  # with notes for the user


@dataclass(frozen=True)
class Reader:
    """One format's part in recognition. `recognise.READERS` lists them all.

    When the user names a file, the tree holds that file alone: `tree.source` is the file, and
    `tree.with_images` is its folder.
    """

    names: tuple[str, ...]  # its values of --input-format; messages use the first
    # The files that it would read or account for, judged from their names and heads. It runs on
    # every dataset, so it is cheap, and does not raise on another format's files.
    claim: Callable[[Tree, ReadOptions], list[RelPath]]
    read: Callable[[Tree, list[RelPath], ReadOptions], Reading]  # given the files that it claimed
    # A named file that no format claims goes to the reader of its suffix, which says what is wrong.
    suffixes: tuple[str, ...] = ()
    # A table may only describe class folders. It is read if its labels are not their names.
    yields_to_folders: bool = False
