"""`decisions.csv`: what a person made of each problem that they looked at."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
import pandas as pd

from labelclean.boxes.planting import corner_ious
from labelclean.dataset import geometry
from labelclean.dataset.box_cells import as_array, box_in, box_text
from labelclean.dataset.regions import area_in
from labelclean.dataset.table import CORNER_COLUMNS, Dataset, Item, numbers_in
from labelclean.dataset.tabular import column_key, read_table, unescaped, write_for_spreadsheet
from labelclean.errors import InputError, refuse_faults
from labelclean.rules.identity import KEY, PROBLEM_KEY, Keys, items_by_key, tag_key
from labelclean.rules.typed_rows import Address, Gone, TypedRows
from labelclean.settings import PLACE_RULES, AnyPath, RuleName
from labelclean.wording import listing

FORMAT_VERSION = 2

_ACTIONS = ("keep", "relabel", "drop", "add", "reshape")
# Two decisions are on one missing box if their proposals overlap so much, or the boxes they add.
_SAME_PROPOSAL_IOU, _SAME_ADDITION_IOU = 0.5, 0.9


class Decision(NamedTuple):
    """A row of the file. `path`, `label` and `split` are as they were when it was made."""

    path: str
    label: str
    decision: str
    new_label: str
    split: str
    sample: str  # the key of an annotation, a whole scene, or a problem that has neither
    copy: int  # which of the items with this key, from 1
    copies: int
    rule: str = ""  # whose problem it settles; without one, all that format 1 knew of
    other: str = ""  # the key of the second item, where the problem is a pair's
    box: str = ""  # the corners at which a box seemed to be missing
    new_box: str = ""  # the corners to add, or to move the box to
    pixels: str = ""  # within those corners, where the place is a part of a mask

    @property
    def is_on_place(self) -> bool:
        """It adds a box to the scene `sample`, or declines to."""
        is_place = self.rule in PLACE_RULES or bool(self.pixels)
        return self.decision == "add" or (self.decision == "keep" and is_place)

    @property
    def is_on_whole_sample(self) -> bool:
        """Without a rule, it settles all that format 1 knew of. A moved box says less."""
        return not self.rule and self.decision != "reshape"

    @property
    def is_on_sample(self) -> bool:
        """Otherwise it lets a problem stand, drops its file, or renames the whole class `label`."""
        return not PROBLEM_KEY.fullmatch(self.sample)

    @property
    def tag(self) -> str:
        """Among tags, the one that it is about. Without one, it is about the whole image."""
        return self.new_label if self.decision == "add" else self.label

    @property
    def true_class(self) -> str:
        return "" if self.decision == "drop" else self.new_label or self.label


# The columns that the review page saves, each with its default.
SAVED_COLUMNS = dict.fromkeys(Decision._fields, "") | {"format_version": FORMAT_VERSION}


def blank_decisions(items: Iterable[Item], dataset: Dataset, keys: Keys) -> dict[Item, Decision]:
    """Return what a decision on each item would know it by."""
    own_keys = {item: keys.of(item) for item in items}
    copies = items_by_key(set(own_keys.values()), dataset, keys)
    blanks = {}
    for item, key in own_keys.items():
        path, label, split = dataset.path_of(item), dataset.label_of(item), dataset.split_of(item)
        number = copies[key].index(item) + 1
        blanks[item] = Decision(path, label, "", "", split, key, number, len(copies[key]))
    return blanks


def still_standing(made: Sequence[Decision]) -> list[Decision]:
    """A later decision on a problem replaces an earlier one."""
    standing: dict[str, list[Decision]] = {}
    for decision in reversed(made):
        later = standing.setdefault(decision.sample, [])
        if not any(_replaces(each, decision) for each in later):
            later.append(decision)
    return [decision for later in standing.values() for decision in later][::-1]


def is_keyed(file: AnyPath) -> bool:
    """Say whether a file knows every sample by its key, and so fits any copy of the dataset."""
    with suppress(InputError):
        table = _table_in(Path(file))
        made = table[table["decision"].str.strip() != ""]
        return "sample" in made and bool((made["sample"].str.strip() != "").all())
    return False


def write_decisions(decisions: Sequence[Decision], file: Path) -> None:
    """Write decisions as the review page saves them."""
    table = pd.DataFrame(decisions, columns=Decision._fields)
    write_for_spreadsheet(table.assign(format_version=FORMAT_VERSION), file)


def on_same_copy(first: Decision, second: Decision) -> bool:
    """Copies are numbered anew when one is added or removed, and then only the path tells."""
    return first.copy == second.copy if first.copies == second.copies else first.path == second.path


def _replaces(later: Decision, earlier: Decision) -> bool:
    if later.is_on_place or earlier.is_on_place:
        covers = later.is_on_place and earlier.is_on_place and _on_same_place(later, earlier)
    elif not later.rule and later.decision == "reshape":
        covers = earlier.decision == "reshape" and not earlier.new_label
    elif not later.rule:
        covers = earlier.decision != "reshape" or later.decision != "relabel"
    else:
        covers = (later.rule, later.other) == (earlier.rule, earlier.other)
    return covers and on_same_copy(later, earlier)


def _on_same_place(first: Decision, second: Decision) -> bool:
    own, others = ({each.box, each.new_box} - {""} for each in (first, second))
    if first.box and second.box and _overlap(first.box, second.box) >= _SAME_PROPOSAL_IOU:
        return True
    return own == others or any(_overlap(a, b) >= _SAME_ADDITION_IOU for a in own for b in others)


def _overlap(first: str, second: str) -> float:
    one, other = box_in(first), box_in(second)
    # Most pairs of a crowded scene are far apart, which is quick to see.
    if any(min(a[n::2]) >= max(b[n::2]) for a, b in ((one, other), (other, one)) for n in (0, 1)):
        return 0
    return float(corner_ious(as_array([one]), as_array([other]))[0])


def read_decisions(file: Path, dataset: Dataset, keys: Keys) -> list[Decision]:
    """Read a table that the report saved, or that a person typed."""
    table = _table_in(file)
    cells = table.reindex(columns=list(map(column_key, Decision._fields)), fill_value="")
    typed = TypedRows(dataset, keys, file)
    decisions: list[tuple[Decision, Item | None]] = []
    faults = []
    for (line, *row), address in zip(cells.itertuples(), _addresses(table), strict=True):
        try:
            if decision := _parse(row, address, dataset.has_tags):
                if dataset.has_regions and decision.decision == "reshape":
                    raise ValueError("a region of a mask cannot be moved; relabel or drop it")
                is_typed = not decision.sample
                if is_typed and dataset.has_tags and decision.tag:
                    decisions.append((_bind_tag(decision, typed, dataset, keys), None))
                    continue
                decisions.append(_bind(decision, address, typed) if is_typed else (decision, None))
        except ValueError as error:
            faults.append(f"{file}:{line}: {error}.")
    refuse_faults(faults, "Mend these rows, or remove them.")
    blanks = blank_decisions((item for _, item in decisions if item), dataset, keys)
    return [
        decision
        if item is None
        else blanks[item]._replace(
            label=decision.label or blanks[item].label,
            decision=decision.decision,
            new_label=decision.new_label,
            rule=decision.rule,
            box=decision.box,
            new_box=decision.new_box,
            pixels=decision.pixels,
        )
        for decision, item in decisions
    ]


def _table_in(file: Path) -> pd.DataFrame:
    table = read_table(file, lambda names: "decision" in map(column_key, names), may_be_empty=True)
    table = table.rename(columns=lambda name: column_key(str(name))).fillna("").astype(str)
    if "decision" not in table or not {"sample", "path", "sourceref"} & set(table):
        raise InputError(
            f"{file} is not a file of decisions: its columns are {listing(list(table)) or 'none'}. "
            "Name one saved from report.html, or write the header `path,decision,new_label`."
        )
    if not set(table.get("formatversion", ())) <= {"", *map(str, range(1, FORMAT_VERSION + 1))}:
        raise InputError(f"{file} was written by a newer labelclean. Upgrade to read it.")
    table = unescaped(table)
    given = [box_text(box or ()) for box in _boxes_in(table, "new")]
    typed = table.get("newbox", pd.Series("", table.index, dtype=str)).str.strip()
    table["newbox"] = typed.where(typed != "", pd.Series(given, table.index, dtype=str))
    return _with_proposals_taken(table) if "fix" in table and "newlabel" in table else table


def _with_proposals_taken(table: pd.DataFrame) -> pd.DataFrame:
    """In a copy of problems.csv, the new label and box are only proposals."""
    words, fixes = table["decision"].str.strip().str.lower(), table["fix"].str.strip()
    words = words.mask((words == "accept") & (fixes != ""), fixes.replace("ignore", "relabel"))
    words = words.replace("reject", "keep")
    # To let a missing tag stand is to decide against that tag.
    lacks_tag = (fixes == "add") & (table["newbox"] == "")
    words = words.mask(lacks_tag & (words == "keep"), "drop")
    if lacks_tag.any():
        table = table.assign(label=table["newlabel"].where(lacks_tag, table.get("label", "")))
    takes_box = words.isin(("add", "reshape")) | ((words == "relabel") & (fixes == "add"))
    takes_label = words.isin(("relabel", "add")) | ((words == "reshape") & (fixes == "reshape"))
    return table.assign(
        decision=words,
        newlabel=table["newlabel"].where(takes_label, ""),
        newbox=table["newbox"].where(takes_box, ""),
    )


def _boxes_in(table: pd.DataFrame, prefix: str = "") -> list[list[float] | None]:
    cells = table.reindex(columns=[prefix + name for name in CORNER_COLUMNS], fill_value="")
    corners = np.column_stack([numbers_in(cells[name].astype(str)) for name in cells])
    return [None if np.isnan(box).any() else box.tolist() for box in corners]


def _addresses(table: pd.DataFrame) -> list[Address]:
    cells = table.reindex(columns=["path", "source", "sourceref"], fill_value="")
    rows = zip(cells["path"], cells["source"], cells["sourceref"], _boxes_in(table), strict=True)
    return [Address(path, source.strip(), ref.strip(), box) for path, source, ref, box in rows]


def _bind(decision: Decision, address: Address, typed: TypedRows) -> tuple[Decision, Item | None]:
    if decision.new_label:
        decision = decision._replace(new_label=typed.class_named(decision.new_label))
    if decision.is_on_place:
        return decision, typed.scene_at(address.path)
    if not decision.new_label and (stray := typed.stray_at(address.path)):
        return decision._replace(sample=stray), None
    found = typed.item_at(address, decision.decision, (decision.label, decision.new_label))
    if isinstance(found, Gone):
        return decision._replace(sample=found.key), None
    return decision, found


def _bind_tag(decision: Decision, typed: TypedRows, dataset: Dataset, keys: Keys) -> Decision:
    """A tag that is dropped need not be a class any more."""
    image = typed.scene_at(decision.path)
    if decision.new_label:
        decision = decision._replace(new_label=typed.class_named(decision.new_label))
    if decision.decision == "keep":
        typed.class_named(decision.label)
    decision = decision._replace(label=decision.label.strip(), split=dataset.split_of(image))
    return decision._replace(sample=tag_key(keys.of(image), decision.tag))


def _parse(cells: list[str], address: Address, has_tags: bool) -> Decision | None:
    path, label, action, new_label, split, sample, copy, copies, rule, other, *shapes = cells
    box, new_box, pixels = shapes
    pixels = pixels.strip()
    is_place = rule.strip() in PLACE_RULES or bool(pixels)
    action, sample, rule = action.strip().lower(), sample.strip(), rule.strip()
    if not action:  # a row that was left for later
        return None
    if action not in _ACTIONS:
        raise ValueError(f"the decision is {action!r}, and must be one of {listing(_ACTIONS)}")
    box = box.strip() or box_text(address.corners or ())
    if box and is_place:  # it is the proposal that is dropped, and not its scene
        action = {"drop": "keep", "relabel": "add", "reshape": "add"}.get(action, action)
    if action == "add":
        new_label, new_box = new_label or label, new_box or box
    box = _checked_box(box) if box and is_place else ""
    if action != "reshape" and (action in ("relabel", "add")) != bool(new_label.strip()):
        raise ValueError(
            f"{action} has the new_label {new_label!r}; only relabel, add and reshape take one, "
            "and the first two must"
        )
    if has_tags and (action == "reshape" or (action == "relabel" and not label.strip())):
        raise ValueError(
            "an image has several tags; name the one to keep, drop or relabel in label"
        )
    if not has_tags and (action in ("add", "reshape")) != bool(new_box):
        raise ValueError(
            f"{action} has the new_box {new_box!r}; only add and reshape take one, and must"
        )
    if sample and new_box and ("-" in sample) != (action == "reshape"):
        raise ValueError(f"the sample {sample!r} is no {'scene' if action == 'add' else 'box'}")
    if PROBLEM_KEY.fullmatch(sample):
        if (action == "drop" and not path) or (action == "relabel" and not label.strip()):
            raise ValueError(f"this row names no sample to {action}")
    elif sample and not KEY.fullmatch(sample):
        raise ValueError(f"the sample {sample!r} is not one that report.html wrote")
    if rule and rule not in get_args(RuleName):
        raise ValueError(f"there is no rule {rule!r}")
    copy, copies = (number.strip().removesuffix(".0") for number in (copy, copies))
    if not all(re.fullmatch("[0-9]*", number) for number in (copy, copies)):
        raise ValueError(f"copy and copies are {copy!r} and {copies!r}, and must be whole numbers")
    numbers = int(copy or 1), int(copies or 1)
    rest = rule, other.strip(), box, new_box and _checked_box(new_box), pixels
    if pixels:
        area_in(box_in(new_box or box), pixels)
    return Decision(path, label, action, new_label, split, sample, *numbers, *rest)


def _checked_box(text: str) -> str:
    corners = box_in(text)
    if fault := geometry.faults(as_array([corners]), np.full((1, 2), np.nan))[0]:
        raise ValueError(f"{fault}: {text}")
    return box_text(corners)
