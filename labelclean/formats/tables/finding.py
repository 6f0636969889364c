"""Finding a table's images by name, where its paths do not lead to them."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from labelclean.dataset.images import IMAGE_SUFFIXES
from labelclean.dataset.paths import locate
from labelclean.errors import InputError
from labelclean.formats.pairing import DERIVED_FOLDER, UPLOAD_PREFIX
from labelclean.formats.splits import split_in
from labelclean.formats.tree import Tree
from labelclean.settings import AnyPath
from labelclean.wording import listing

Name = tuple[str, ...]  # the folders of a path, and its file's name

_PATHS_TRIED = 200
_SERVER_PATH = re.compile(r"\w{2,}://|/data/(?:upload|local-files)/")
_FOLDER_OF_TABLES = re.compile(
    r"(?:anns?|annotation|label|meta(?:data)?|csv|table|split|list)s?", re.IGNORECASE
)


class ImageFinder:
    """Knows the images around a dataset's tables, or in the folder that `--images` names."""

    def __init__(self, tree: Tree, given: AnyPath | None) -> None:
        if given is not None and not Path(given).expanduser().is_dir():
            raise InputError(f"--images {given}: no such folder. Name the one the images lie in.")
        self._tree = tree
        self.given = None if given is None else Path(given).expanduser()

    @cached_property
    def around(self) -> _Index:
        """The folder is listed only once a path has failed."""
        if self.given is not None:
            return _Index.of(Tree(self.given))
        with suppress(InputError):  # a table may be all that is needed, as with --features
            index = _Index.of(Tree(Path(self._tree.root)) if self._tree.is_file else self._tree)
            folder = Path(index.root)
            if not index.names and _FOLDER_OF_TABLES.fullmatch(folder.name):
                return _Index.of(Tree(folder.parent))
            return index
        return _Index(self._tree.root, [])

    def count_named(self, texts: Sequence[str], folder: Path) -> int:
        """Count the different images that a few cells name, or give 0 if most cells name none."""
        texts = [text for text in texts if text.strip() and "\0" not in text]
        named = [
            text
            for text, file in zip(texts, locate(texts, folder), strict=True)
            if os.path.isfile(file) or self.around.candidates(_name_in(text))
        ]
        return len(set(named)) if 2 * len(named) > len(texts) else 0

    def find(self, paths: list[str], splits: list[str], table: Path) -> list[str] | None:
        """Return each row's image, or None if the paths are best taken as they stand."""
        tried = paths[:: len(paths) // _PATHS_TRIED + 1]
        are_there = _mostly_exist(locate(tried, table.parent))
        if are_there and self.given is None:
            return None
        is_relative = not os.path.isabs(tried[0])
        if self.given is not None and is_relative and _mostly_exist(locate(tried, self.given)):
            found: list[str] | None = locate(paths, self.given)
        else:
            any_named = any(self.around.candidates(_name_in(path)) for path in tried)
            found = self._by_name(paths, splits, table) if any_named else None
        if found is None and self.given is not None and not are_there:
            raise InputError(
                f"--images {self.given} holds few or none of the images that {table} names, such "
                f"as {paths[0]}. Name the folder that they lie in."
            )
        return None if found is None or found == locate(paths, table.parent) else found

    def _by_name(self, paths: list[str], splits: list[str], table: Path) -> list[str] | None:
        rows: dict[str, dict[str, Name]] = defaultdict(dict)
        for path, split in dict.fromkeys(zip(paths, splits, strict=True)):
            rows[split][path] = _name_in(path)
        found = {split: self._match(set(own.values()), split, table) for split, own in rows.items()}
        if 2 * sum(map(len, found.values())) < sum(len({*own.values()}) for own in rows.values()):
            return None
        # A missing image is reported where the others lie.
        folders = Counter(image[:-1] for own in found.values() for image in own.values())
        usual = folders.most_common(1)[0][0]
        files = {}
        for split, own in rows.items():
            taken = set(found[split].values())
            for path, name in own.items():
                absent = (*usual, name[-1]) if (*usual, name[-1]) not in taken else (*usual, *name)
                files[path, split] = self.around.path(found[split].get(name, absent))
        return [files[row] for row in zip(paths, splits, strict=True)]

    def _match(self, names: set[Name], split: str, table: Path) -> dict[Name, Name]:
        """Narrow the search until no name fits two images. Kaggle numbers each split from 0."""
        clash: tuple[Name, list[Name]] | None = None
        for index in self._narrowing(split or "train", table):
            found = {name: images for name in names if (images := index.candidates(name))}
            if clash and 2 * len(found) < len(names):
                continue
            clashes = [(name, images) for name, images in found.items() if len(images) > 1]
            if not clashes:
                return _one_name_each({name: images[0] for name, images in found.items()}, table)
            if 2 * len(found) < len(names):
                return {}
            clash = min(clashes)
        assert clash is not None
        places = listing([self.around.path(image) for image in clash[1]], 3, " or ")
        raise InputError(
            f"{table}: {'/'.join(clash[0])} could be {places}. Pass --images DIR with the one "
            "folder that the table describes, or write whole paths in it."
        )

    def _narrowing(self, split: str, table: Path) -> Iterator[_Index]:
        index = self.around
        yield index
        folders = {name[:-1] for name in index.names}
        folders = {each for each in folders if not DERIVED_FOLDER.search("/".join(each))} or folders
        yield index.within(folders)
        yield index.within({each for each in folders if split_in(each) == split})
        own = os.path.join(table.parent.resolve(), "")
        yield index.within({each for each in folders if index.path((*each, "")).startswith(own)})


class _Index:
    """Images by the last names of their paths."""

    def __init__(self, root: str, names: list[Name]) -> None:
        self.root, self.names = root, names
        self._by_ending = cache(self._index_endings)

    @staticmethod
    def of(tree: Tree) -> _Index:
        return _Index(tree.root, tree.images)

    def path(self, name: Name) -> str:
        return os.path.join(self.root, *name)

    def within(self, folders: set[Name]) -> _Index:
        return _Index(self.root, [name for name in self.names if name[:-1] in folders])

    def candidates(self, name: Name) -> list[Name]:
        """Return the images whose paths end most like this one."""
        for spelling, form in _spellings(name[-1]):
            best: list[Name] = []
            for depth in range(1, len(name) + 1):
                ending = (*name[len(name) - depth : -1], spelling)
                best = (found := self._by_ending(depth, form).get(ending)) or best
                if not found or len(found) == 1:
                    break
            if best:
                return best
        return []

    def _index_endings(self, depth: int, form: Callable[[str], str]) -> dict[Name, list[Name]]:
        index = defaultdict(list)
        for name in self.names:
            index[tuple(map(_composed, (*name[-depth:-1], form(name[-1]))))].append(name)
        return index


def _composed(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def local_name(address: str) -> str:
    """Return the path in an address of Label Studio's server, or of any other."""
    if not re.match(r"/data/|[a-z][a-z0-9]+://", address):
        return address
    try:
        parts = urlsplit(address)
    except ValueError:
        return address
    query = parse_qs(parts.query.replace("+", "%2B"))
    return (query.get("d") or query.get("filepath") or [unquote(parts.path)])[0]


def _name_in(path: str) -> Name:
    path = path.strip()
    if _SERVER_PATH.match(path):
        path = local_name(path)
    names = _composed(path).replace("\\", "/").split("/")
    return tuple(name for name in names if name not in ("", ".", "..")) or ("",)


def _spellings(name: str) -> Iterator[tuple[str, Callable[[str], str]]]:
    """Yield what the file may be called, with what to make of files' names before comparing."""
    yield name, str
    yield name, _stem
    if os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES:  # the images may have been converted
        yield _stem(name), _stem
    if prefix := UPLOAD_PREFIX.match(name):
        yield name[prefix.end() :], str
    yield name.lower(), str.lower  # the table may come from a system that ignores case


def _stem(name: str) -> str:
    return os.path.splitext(name)[0]


def _mostly_exist(files: list[str]) -> bool:
    return 2 * sum(map(os.path.isfile, files)) >= len(files)


def _one_name_each(found: dict[Name, Name], table: Path) -> dict[Name, Name]:
    """If cat/1.jpg is missing, dog/1.jpg must not stand in for it."""
    owners = defaultdict(list)
    for name, image in found.items():
        owners[image].append(name)
    for image, names in owners.items():
        if len(names) > 1:
            near = [name for name in names if name[-2:-1] == image[-2:-1]] or names
            if len(near) > 1:
                raise InputError(
                    f"{table}: {listing(sorted(map('/'.join, near)), 3)} could each be "
                    f"{'/'.join(image)}. Pass --images DIR with the folder that holds them all."
                )
            for name in {*names} - {*near}:
                del found[name]
    return found
