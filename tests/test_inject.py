import json
import shutil
from pathlib import Path

import pytest
from samples import Listener, blobs, read_rows, write_supplied

import labelclean
from labelclean import InputError


def changed(manifest):
    return manifest["label"] != manifest["true_label"]


@pytest.mark.parametrize("kind", ["uniform", "asym", "instance"])
def test_only_training_rows_change(photos, embedding, kind):
    result = labelclean.inject(photos, type=kind, split=(60, 20, 20), embedding=embedding)
    manifest, training = result.manifest, result.manifest["split"] == "train"
    assert changed(manifest).groupby(training).sum().to_dict() == {False: 0, True: 11}
    assert json.loads((result.out / "noise.json").read_text())["realised_rate"] == 11 / 37
    for row in read_rows(result.out / "manifest.csv"):
        assert (result.out / row["path"]).is_file()
        assert Path(row["path"]).parent.name == row["true_label"]


def test_a_seed_repeats(photos):
    first, again, other = (labelclean.inject(photos, seed=seed).manifest for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)


def test_noise_does_not_stack(photos):
    once = labelclean.inject(photos, rate=0.5, out="once")
    assert changed(labelclean.inject(once.out, rate=0.1, seed=1).manifest).sum() == 6


def test_imbalance_thins_only_training_rows():
    rows, _ = write_supplied(*blobs([100] * 3))
    manifest = labelclean.inject(rows, imbalance=4, split=(80, 20)).manifest
    sizes = manifest.groupby(["split", "true_label"]).size()
    assert (sorted(sizes["train"]), sorted(sizes["val"])) == ([20, 40, 80], [20, 20, 20])


def test_identical_files_stay_in_one_split(photos):
    for file in list(photos.glob("*/*")):
        shutil.copy(file, file.with_suffix(".copy.png"))
    manifest = labelclean.inject(photos, split=(50, 50)).manifest
    originals = manifest["path"].str.replace(".copy", "")
    assert manifest.groupby(originals)["split"].nunique().max() == 1


def test_a_path_listed_twice_gets_one_label():
    Path("m.csv").write_text("path,label\n" + "".join(f"{n % 20},{n % 2}\n" for n in range(40)))
    manifest = labelclean.inject("m.csv").manifest
    assert manifest.groupby("path")["label"].nunique().max() == 1
    assert changed(manifest).mean() == 0.3


def test_unidentifiable_noise_is_announced():
    listener = Listener()
    rows, _ = write_supplied(*blobs([50] * 10))
    labelclean.inject(rows, type="asym", rate=0.7, observer=listener)
    assert "no method can identify" in listener.warnings[0]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"rate": 30}, "from 0 to 1"),
        ({"rate": float("nan")}, "from 0 to 1"),
        ({"type": "pair"}, "uniform, asym, instance"),
        ({"split": (80,)}, "80/10/10"),
        ({"imbalance": 0.1}, "--imbalance"),
    ],
)
def test_bad_options_are_named(photos, options, complaint):
    with pytest.raises(InputError, match=complaint):
        labelclean.inject(photos, **options)


def test_an_existing_split_is_never_redrawn(photos):
    first = labelclean.inject(photos, split=(80, 10, 10), out="first")
    with pytest.raises(InputError, match="already has"):
        labelclean.inject(first.out, split=(50, 50))
