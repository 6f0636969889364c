"""Resuming training by replay, so that the methods need no checkpoint code.

Every output of a learner is saved, with its latest state. After an interruption the method runs
again from the start: it gets the saved outputs until they run out, and then training goes on.
"""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from labelclean.arrays import Floats, Ints
from labelclean.errors import InputError
from labelclean.probe.contract import Learner, Weights


class Restorable(Learner, Protocol):
    def state(self) -> Weights: ...

    def restore(self, state: Weights) -> None: ...


class Journal:
    """A learner whose work is kept in a folder, under a hash of all that led up to it."""

    def __init__(self, folder: Path, identity: bytes, build: Callable[[], Restorable]) -> None:
        self._keys = [_hash(identity)]  # one before training, and one after each epoch
        self._folder = folder / self._keys[0]
        self._epochs: list[Ints] = []
        self._build = build
        self._learner: Restorable | None = None
        self._trained = 0  # the epochs that the learner itself has been through
        self._is_wanted = False

    def train_epoch(self, rows: Ints) -> Floats:
        key = self._key("train", rows)
        answer = self._load(key)
        if answer is None:
            learner = self._caught_up()
            answer = {"logits": learner.train_epoch(rows)}
            self._trained += 1
            self._save(f"{key}.state", learner.state())
            self._save(key, answer)
            self._drop_states(keep=key)
        self._epochs.append(rows)
        self._keys.append(key)
        return answer["logits"]

    def evaluate(self, rows: Ints) -> tuple[Floats, Floats]:
        key = self._key("evaluate", rows)
        answer = self._load(key)
        if answer is None:
            logits, features = self._caught_up().evaluate(rows)
            answer = {"logits": logits, "features": features}
            self._save(key, answer)
        return answer["logits"], answer["features"]

    def weights(self) -> Weights:
        self._is_wanted = True
        return self._caught_up().weights()

    def finish(self) -> None:
        """Free the state, which is large, of a run that mattered only for its outputs."""
        if not self._is_wanted:
            self._drop_states()

    def _caught_up(self) -> Restorable:
        self._learner = self._learner or self._build()
        for epoch in range(len(self._epochs), self._trained, -1):
            if (state := self._load(f"{self._keys[epoch]}.state")) is not None:
                self._learner.restore(state)
                self._trained = epoch
                break
        for rows in self._epochs[self._trained :]:  # no state was kept for these
            self._learner.train_epoch(rows)
        self._trained = len(self._epochs)
        return self._learner

    def _key(self, request: str, rows: Ints) -> str:
        return _hash(f"{self._keys[-1]} {request}".encode() + rows.astype("<i8").tobytes())

    def _load(self, name: str) -> Weights | None:
        with suppress(OSError, SafetensorError):
            return load_file(self._folder / name)
        return None

    def _save(self, name: str, arrays: Weights) -> None:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            save_file(arrays, self._folder / "unfinished")
            os.replace(self._folder / "unfinished", self._folder / name)
        except (OSError, SafetensorError) as error:
            raise InputError(
                f"Cannot keep a checkpoint in {self._folder.parent}: {error}. "
                "Make room and run again, or pass --out on another disk."
            ) from error

    def _drop_states(self, keep: str = "") -> None:
        for file in self._folder.glob("*.state"):
            if file.stem != keep:
                file.unlink(missing_ok=True)


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]
