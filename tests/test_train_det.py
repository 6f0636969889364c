import itertools
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from detectors import BACKBONE, Interrupter, assert_same_weights, weights
from PIL import Image
from samples import Listener
from scenes import contents, read, write_dota
from test_cli import run

import labelclean
from labelclean import DetectorOptions, EmbedOptions, InputError, LossOptions
from labelclean.dataset.contents import identify
from labelclean.dataset.images import Rendering
from labelclean.dataset.tiles import Tiling
from labelclean.detector import checkpoints, recipes
from labelclean.detector.annotated import scenes_of
from labelclean.detector.geometry.boxes import to_corners
from labelclean.detector.geometry.flips import Flip, every_flip
from labelclean.detector.scenes import SceneStore, Tile, View
from labelclean.detector.training.batches import AugmentedTile, EpochSampler, load
from labelclean.detector.training.curve import AccuracyCurve
from labelclean.detector.training.data import split_scenes
from labelclean.runtime.processes import ProcessGroup


def test_it_learns_and_writes_its_record(trained):
    _, result = trained
    assert result.summary["map50"] > 0.8
    history = pd.read_csv(result.out / "history.csv")
    assert list(history) == ["epoch", "loss", "acc", "map50", "seconds"]
    assert history["epoch"].tolist() == list(range(1, 9))
    assert history["map50"].iloc[-1] == pytest.approx(result.summary["map50"], abs=1e-6)
    assert json.loads((result.out / "summary.json").read_text()) == result.summary
    assert 0 < result.summary["early_learning_end"] <= 4
    assert checkpoints.description_of(result.checkpoint)["classes"] == ["blue", "green", "red"]
    assert Image.open(result.out / "curves.png").width > 500
    assert not (result.out / ".labelclean-scenes").exists()


def test_the_checkpoint_and_both_forms_of_its_predictions_score_alike(trained):
    root, result = trained
    shutil.copy(result.checkpoint, "alone.safetensors")
    predicted = labelclean.predict_det(root, checkpoint="alone.safetensors", pictures=2)
    sources = [{"checkpoint": result.out}, {"predictions": predicted.out}]
    for source in (*sources, {"predictions": predicted.out / "dota"}):
        measured = labelclean.eval_det(root, **source).summary["map50"]
        assert measured == pytest.approx(result.summary["map50"], abs=1e-6)
    assert len(set(read(predicted.out / "predictions.csv").image_files)) == 9
    assert sorted(contents(predicted.out / "pictures")) == ["s0.jpg", "s1.jpg"]


@pytest.mark.parametrize("zoom", [1, 2])
def test_a_scene_of_many_tiles_has_each_object_once(trained, zoom):
    root, result = trained
    dataset, mosaic = read(root).without_empty_images(), Image.new("RGB", (1400, 720))
    own = dataset.select(np.array(dataset.files) == dataset.files[6])
    shifts = [(x, y) for x in range(0, 1400, 200) for y in range(0, 720, 120)]
    for shift in shifts:
        mosaic.paste(Image.open(own.files[0]), shift)
    mosaic.resize((1400 * zoom, 720 * zoom), Image.Resampling.NEAREST).save("large.png")
    found = labelclean.predict_det(
        "large.png", checkpoint=result.out, scale=1 / zoom, min_score=0.5
    )
    centres = np.concatenate([own.corners.mean(axis=1) + shift for shift in shifts])
    boxes = read(found.out / "predictions.csv").corners / zoom
    hits = (np.linalg.norm(centres[:, None] - boxes.mean(axis=1), axis=2) < 8).sum(axis=1)
    assert hits.max() == 1
    assert hits.sum() > 0.95 * len(boxes)
    # So small a network knows the outer objects of a scene only beside its border.
    assert hits.reshape(-1, 6)[:, [1, 4]].mean() > 0.9


def test_prediction_goes_on_past_a_broken_image_and_keeps_an_empty_one(trained):
    root, result = trained
    shutil.copytree(root / "images", "images")
    Path("images/s1.png").write_text("not an image")
    Image.new("RGB", (3, 1)).save("images/speck.png")
    done = run(
        "predict-det", "images", "--checkpoint", result.out, "--min-score", 0.9, "--out", "p"
    )
    assert "1 unreadable image" in done.stderr
    rows = pd.read_csv("p/predictions.csv", keep_default_na=False)
    assert rows.query("path == '../images/speck.png'")["label"].tolist() == [""]
    assert "../images/s1.png" not in set(rows["path"])


def test_other_files_are_not_taken_for_checkpoints(trained, backbone):
    root, result = trained
    Path("cut.safetensors").write_bytes(result.checkpoint.read_bytes()[:50_000])
    described = checkpoints.description_of(result.checkpoint)
    checkpoints.write(Path("later"), weights(result.out), described | {"format_version": 2})
    described["settings"]["backbone"] = "local-dir:somewhere"
    checkpoints.write(Path("named"), weights(result.out), described)
    for file, message in (
        (backbone.weights, "holds no detector"),
        ("cut.safetensors", "not a whole checkpoint"),
        ("later", "later labelclean"),
        ("named", "no network named"),
        ("absent", "no such file"),
    ):
        with pytest.raises(InputError, match=message):
            labelclean.predict_det(root, checkpoint=file)


def test_a_resumed_run_is_the_same_run(train):
    loss = LossOptions(dld=True, topk=0.2)
    whole = train(epochs=4, loss=loss, out="whole")
    for epoch in (1, 3):
        with pytest.raises(KeyboardInterrupt):
            train(epochs=4, loss=loss, resume=True, observer=Interrupter(epoch))
    resumed = train(epochs=4, loss=loss, resume=True)
    assert_same_weights("whole", "run")
    assert resumed.summary == whole.summary
    assert resumed.history.drop(columns="seconds").equals(whole.history.drop(columns="seconds"))
    assert train(epochs=4, loss=loss, resume=True).summary == whole.summary
    longer = train(epochs=5, loss=loss, resume=True)
    assert longer.history[:4].equals(resumed.history)
    assert longer.summary["early_learning_end"] == whole.summary["early_learning_end"]


def test_a_run_that_waited_for_a_later_endpoint_decays_from_where_it_resumes(train, monkeypatch):
    loss = LossOptions(dld=True)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(AccuracyCurve, "record", lambda curve, *counts: curve.counts.append(counts))
        train(epochs=3, loss=loss, observer=Interrupter(2))
    summary = train(epochs=3, loss=loss, resume=True).summary
    assert summary["early_learning_end"] == 2
    assert "too short for --dld" in summary["warnings"][0]


def test_runs_share_their_epochs_before_the_endpoint(train):
    decayed = LossOptions(dld=True, el=1, topk=0.3)
    train(loss=decayed, out="whole")
    with pytest.raises(KeyboardInterrupt):
        train(observer=Interrupter(1))
    shutil.copytree("run", "plain")
    with pytest.raises(InputError, match="--el 1 or later"):
        train(loss=replace(decayed, el=0.3), resume=True)
    train(loss=decayed, resume=True)
    assert_same_weights("whole", "run")
    train(out="plain", resume=True)
    assert not torch.equal(*(weights(each)["head.classifier.weight"] for each in ("plain", "run")))
    with pytest.raises(InputError, match=r"--dld, --topk 0\.3, --el 1"):
        train(resume=True)


def test_weights_are_never_replaced_unasked(train):
    train(epochs=1)
    before = contents("run")
    with pytest.raises(InputError, match="holds trained weights"):
        train(epochs=1)
    with pytest.raises(InputError, match=r"other settings \(--seed 0\)"):
        train(resume=True, seed=1)
    labels = Path("d/labelTxt/s1.txt")
    labels.write_text(labels.read_text().replace("red", "blue"))
    with pytest.raises(InputError, match="other images, boxes or labels"):
        train(resume=True)
    assert contents("run") == before
    train(epochs=1, overwrite=True)
    assert contents("run")[checkpoints.WEIGHTS] != before[checkpoints.WEIGHTS]


def test_row_order_and_true_labels_do_not_steer_training(train):
    noisy = labelclean.inject("d", rate=0.3, out="noisy")
    rows = noisy.manifest.drop(columns="true_label").sample(frac=1, random_state=0)
    rows.to_csv("noisy/shuffled.csv", index=False)
    tracked, plain = train("noisy", epochs=1), train("noisy/shuffled.csv", epochs=1, out="other")
    assert_same_weights("run", "other")
    assert {"mapc", "mapi"} == set(tracked.history) - set(plain.history)


def test_two_processes_train_as_one_does(backbone, without_plots):
    write_dota(Path("d"), scenes=4)
    Path("labelclean.toml").write_text(
        f"backbone = '{BACKBONE}'\nweights = '{backbone.weights}'\ndevice = 'cpu'\n"
        "[train-det]\nval = 'd'\nepochs = 2\nbatch-size = 4\nprecision = 'fp32'\ndld = true\n"
    )
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    command = [
        *launch,
        "--local-addr=127.0.0.1",
        "-m",
        "labelclean",
        "train-det",
        "d",
        "--out",
        "two",
        "--json",
    ]
    two = json.loads(
        subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=300).stdout
    )
    one = json.loads(run("train-det", "d", "--out", "one", "--json").stdout)
    assert two["settings"] == one["settings"]
    assert two["classes"]["red"]["objects"] == one["classes"]["red"]["objects"]
    histories = [pd.read_csv(f"{name}/history.csv")[["loss", "acc"]] for name in ("one", "two")]
    pd.testing.assert_frame_equal(*histories, atol=2e-3)
    moved = [weights(name)["head.second.weight"] for name in ("one", "two")]
    assert (moved[0] - moved[1]).abs().mean() < 2e-5


def test_two_processes_validate_the_averaged_detector_that_is_saved():
    write_dota(Path("d"), scenes=4)
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    options = "--val d --backbone mobilenetv2_035 --device cpu --epochs 4 --scale 0.5 --ema --swa 2"
    command = [*launch, "--local-addr=127.0.0.1", "-m", "labelclean", "train-det", "d", "--json"]
    two = json.loads(subprocess.check_output([*command, *options.split()], timeout=300))
    assert sum(row["detections"] for row in two["classes"].values()) > 0
    measured = labelclean.eval_det("d", checkpoint="labelclean-out/train-det").summary
    assert measured["classes"] == two["classes"]


def test_its_own_split_keeps_groups_whole_and_ignores_labels(train):
    rows = read(write_dota(Path("many"), scenes=29)).to_rows()
    rows = rows.assign(group=rows["path"].str[-5])
    rows.to_csv("many/clean.csv", index=False)
    labelclean.inject("many/clean.csv", rate=0.4, out="noisy")
    splits = [
        split_scenes(read(name), None, Path(), Listener()).split
        for name in ("many/clean.csv", "noisy")
    ]
    assert splits[0]["split"].tolist() == splits[1]["split"].tolist()
    assert splits[0].query("split == 'val'")["group"].nunique() == 1
    assert splits[0].query("split == 'val'")["path"].nunique() == 3
    result = train(val=None, epochs=1)
    measured = labelclean.eval_det(result.summary["validation"], checkpoint="run").summary
    assert measured["classes"] == result.summary["classes"]
    unsplit, whole = (labelclean.eval_det("d", checkpoint="run", split=s) for s in ("auto", "all"))
    assert unsplit.summary["classes"] == measured["classes"]
    assert unsplit.summary["images"] + result.summary["training_scenes"] == 5
    assert whole.summary["images"] == 5
    assert "flatter" in whole.summary["warnings"][0]
    assert not unsplit.summary["warnings"]


def test_a_rare_class_is_not_held_out_whole():
    rows = read(write_dota(Path("d"))).to_rows()
    for path in set(rows["path"]):
        rows.assign(
            label=rows["label"].mask((rows["path"] == path) & (rows["label"] != ""), "rare")
        ).to_csv("d/rows.csv", index=False)
        data = split_scenes(read("d/rows.csv"), None, Path(), Listener())
        assert not any("rare" in scene.labels for scene in data.validation)


def test_flipped_and_turned_tiles_keep_their_boxes_on_their_objects():
    scene = next(
        s for s in scenes_of(read(write_dota(Path("d"))), Listener()) if "s1" in s.content.file
    )
    store = SceneStore(Path("store"), View(Rendering(), 0.75, Tiling(70, 35), (1, 1.2)))
    with store.filled(identify([scene.content.file], Listener()), ProcessGroup(), Listener()):
        tiles = list(store.tiles(scene, ["red", "green", "blue"]))
        assert {n for tile in tiles for n in tile.objects[tile.labels >= 0]} == set(range(6))
        assert any((tile.labels < 0).any() for tile in tiles)
        for flip, degrees in itertools.product(every_flip("all"), (0, 90, -37)):
            batch = load([AugmentedTile(tile, flip, degrees) for tile in tiles], store)
            for pixels, size, (boxes, labels) in zip(*batch, strict=True):
                inner = to_corners(boxes * torch.tensor([1, 1, 0.6, 0.4, 1]))[labels >= 0].long()
                x, y = inner.minimum(size - 1).clamp(min=0).unbind(-1)
                assert (
                    pixels[y, x].sum(dim=1).argmax(dim=1).tolist() == labels[labels >= 0].tolist()
                )
    plan = EpochSampler(
        tiles,
        ["red", "green", "blue"],
        replace(recipes.PRESETS["paper"].schedule, flips="horizontal"),
    )
    draws = [draw for batch in plan.epoch(np.random.default_rng(0)) for draw in batch]
    assert {draw[1:] for draw in draws} == {(Flip(), 0), (Flip(mirrors_x=True), 0)}


def test_tiles_with_a_round_class_turn_by_right_angles_only():
    tiles = [Tile(None, 1, (0, 0, 9, 9), None, None, np.array([0, n % 2])) for n in range(400)]
    schedule = replace(recipes.PRESETS["cpu"].schedule, rotation=0.5)
    batches = EpochSampler(tiles, ["ship", "Storage_tank"], schedule).epoch(
        np.random.default_rng(0)
    )
    free, limited = (
        [d.degrees for b in batches for d in b if d.tile.labels[1] == n] for n in (0, 1)
    )
    assert {angle % 360 for angle in limited} == {0, 90, 180, 270}
    assert np.mean(np.mod(free, 90) != 0) == pytest.approx(0.5, abs=0.1)
    assert np.ptp(free) > 300


def test_the_scale_keeps_small_objects_large_enough():
    square = np.array([[[0, 0], [1, 0], [1, 1], [0, 1]]])
    assert [recipes.scale_for([square * side]) for side in (8, 30, 60, 900)] == [
        1,
        0.5,
        0.25,
        0.125,
    ]


def test_the_preset_follows_the_device_and_the_batch_the_processes():
    chosen = [recipes.choose(DetectorOptions(), None, device, 3) for device in ("cuda", "cpu")]
    assert [(r.name, r.schedule.batch_size) for r in chosen] == [("paper", 9), ("cpu", 3)]
    assert chosen[0].tiling == Tiling(1024, 200)
    with pytest.raises(InputError, match="multiple of 3"):
        recipes.choose(DetectorOptions(), 4, "cpu", 3)


def test_bad_input_names_its_fix(train, backbone, photos):
    rows = read("d").to_rows()
    rows[:6].to_csv("d/one.csv", index=False)
    rows.assign(ignore="1").to_csv("d/ignored.csv", index=False)
    for options, message in (
        ({"data": photos}, "needs boxes"),
        ({"data": "d/one.csv", "val": None}, "too few scenes"),
        ({"data": "d/ignored.csv"}, "no labelled, valid box"),
        ({"val": "d/ignored.csv"}, "no object to measure"),
        ({"embedding": EmbedOptions(backbone="resnet18.nope")}, "no pretrained network"),
        ({"detector": DetectorOptions(scale=0.02)}, "under a pixel wide"),
        ({"detector": DetectorOptions(tile=128, overlap=128)}, "--overlap"),
        ({"embedding": EmbedOptions(backbone="vit_tiny_patch16_224")}, "strides 4, 8"),
        (
            {"embedding": EmbedOptions(backbone="resnet18", weights=backbone.weights)},
            "belong together",
        ),
    ):
        with pytest.raises(InputError, match=message):
            train(**options)


def test_faulty_boxes_and_images_are_left_out_and_named(train):
    Path("d/images/s1.png").write_bytes(Path("d/images/s1.png").read_bytes()[:500])
    with Path("d/labelTxt/s2.txt").open("a") as labels:
        labels.write("5 5 5 5 5 5 5 5 red 0\n")
    summary = train(epochs=1).summary
    assert summary["training_scenes"] == 4
    assert sum(row["objects"] for row in summary["classes"].values()) == 15
    assert ["s2.png" in text for text in summary["warnings"]] == [True, False]
    assert "s1.png" in summary["warnings"][1]


def test_help_gives_the_published_advice():
    assert "0.07" in run("train-det", "--help").stdout
