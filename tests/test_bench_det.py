import itertools
import json
import os
import subprocess
from pathlib import Path

import pandas as pd
import pytest
import torch
from detectors import BACKBONE, Interrupter, assert_same_weights
from samples import Listener
from scenes import read, write, write_dota
from test_cli import run

import labelclean
from labelclean import DetectorGrid, DetectorOptions, InputError, LossOptions
from labelclean.detector.layers.backbones import untrained_backbone
from labelclean.study import detector_trials
from labelclean.study.detector_tables import tables

EXAMPLES = Path(__file__).parents[1] / "examples/paper"


@pytest.fixture
def bench(backbone, narrow):
    write_dota(Path("d"), scenes=6)

    def start(epochs=2, observer=None, val="d", **grid):
        return labelclean.bench_det(
            "d",
            val=val,
            grid=DetectorGrid(**{"rates": (0.3,), "losses": ("plain",)} | grid),
            detector=DetectorOptions(epochs=epochs, scale=0.5),
            embedding=backbone,
            observer=observer,
        )

    return start


class Counter(Listener):
    epochs = 0

    def info(self, message):
        self.epochs += message.startswith("Epoch")


def test_the_grid_varies_one_thing_at_a_time():
    grid = DetectorGrid(topks=(0.03, 0.05, 0.07, 0.1), offsets=(-8, -4, 0, 4, 8), seeds=2)
    trials = detector_trials.planned(grid)
    assert len({trial.name for trial in trials}) == len(trials) == 2 * (1 + 3 * 11)
    assert {(t.rate, t.topk) for t in trials if t.offset} == {(0.2, 0.05), (0.3, 0.05), (0.4, 0.07)}


def test_the_tables_have_the_papers_shape():
    grid = DetectorGrid(rates=(0, 0.2, 0.4), topks=(0.05, 0.07), offsets=(4, -4), seeds=2)
    rows = [
        vars(trial) | {"usual_topk": trial.has_usual_topk, "map50": number / 100}
        for number, trial in enumerate(detector_trials.planned(grid))
    ]
    by_loss, by_topk, by_offset = tables(pd.DataFrame(rows))
    assert by_loss.header == ["Noise", "Plain", "Label smoothing", "DLD", "Cleaned first"]
    assert by_loss.rows[0] == ["Clean", "7.5 ± 10.6", "-", "-", "-"]
    assert by_topk.header == ["Noise", "K = 5%", "K = 7%"]
    assert by_offset.header == ["Noise", "EL-4", "EL", "EL+4"]
    assert by_loss.rows[1][3] == by_topk.rows[0][1] == by_offset.rows[0][2] == "10.5 ± 10.6"
    assert by_loss.rows[2][3] == by_topk.rows[1][2] == by_offset.rows[1][2] == "17.5 ± 10.6"


def test_each_run_is_what_inject_and_train_det_give(bench, backbone):
    heard = Counter()
    study = bench(epochs=4, losses=("dld",), offsets=(-9, 9, 99), observer=heard)
    plain, *decayed, late = study.results.itertuples()
    assert pd.isna(late.map50)
    assert "Left out noise30-dld-k5-el+99" in " ".join(study.summary["warnings"])
    end = plain.early_learning_end
    assert [each.early_learning_end for each in decayed] == [end, end - 1, end + 1]
    assert heard.epochs == 4 * 4 - 2 * int(end)
    labelclean.inject("d", rate=0.3, out="noisy")
    for each, el in zip(decayed, (None, end - 1, end + 1), strict=True):
        labelclean.train_det(
            "noisy",
            val="d",
            out="alone",
            overwrite=True,
            detector=DetectorOptions(epochs=4, scale=0.5),
            loss=LossOptions(dld=True, el=el),
            embedding=backbone,
        )
        assert_same_weights("alone", study.out / each.folder)
    assert "| EL-9 | EL | EL+9 | EL+99 |" in (study.out / "tables.md").read_text()


def test_a_study_resumes_and_never_mixes_two_datasets(bench):
    with pytest.raises(KeyboardInterrupt):
        bench(observer=Interrupter(1))
    counts = []
    for grid in ({}, {}, {"rates": (0, 0.3)}):
        study = bench(observer=(heard := Counter()), **grid)
        counts.append(heard.epochs)
    assert counts == [1, 0, 2]
    (study.out / study.results["folder"][0] / "summary.json").unlink()  # stopped while it saved
    assert bench(rates=(0, 0.3)).results.equals(study.results)
    labels = Path("d/labelTxt/s1.txt")
    labels.write_text(labels.read_text().replace("red", "blue"))
    assert bench().summary["folder"] != study.summary["folder"]
    assert (study.out / study.results["folder"][0] / "detector.safetensors").is_file()


def test_the_endpoint_can_be_given_and_a_missing_one_is_named(bench):
    assert "had not flattened" in bench(epochs=1, losses=("dld",)).summary["warnings"][-1]
    given = bench(epochs=1, losses=("dld",), el=0, offsets=(12,)).results[1:]
    assert given["early_learning_end"].tolist() == [0, 0.25]  # one of four steps
    assert set(given["early_learning_source"]) == {"given"}


def test_every_loss_shares_one_clean_split(bench, monkeypatch, embedding):
    def detect(data, **options):
        return labelclean.detect(data, **options | {"embedding": embedding})

    monkeypatch.setattr(detector_trials, "detect", detect)
    write_dota(Path("more"), scenes=20, seed=1).replace("d/more")
    study = bench(epochs=1, val=None, losses=("smoothing", "cleaned"))
    smoothing, cleaned = (study.out / folder for folder in study.results["folder"])
    training, validation = (read(cleaned / f"labels/{name}.csv") for name in ("train", "val"))
    assert validation.to_rows().equals(read(smoothing / "labels/val.csv").to_rows())
    assert not set(training.files) & set(validation.files)
    assert (validation.truth == validation.annotations["label"]).all()
    assert (training.truth != training.annotations["label"]).mean() == pytest.approx(0.3, abs=0.02)
    summaries = [json.loads((each / "summary.json").read_text()) for each in (smoothing, cleaned)]
    assert [each["settings"]["label_smoothing"] for each in summaries] == [0.1, 0]
    assert [Path(each["source"]).name for each in summaries] == ["train.csv", "cleaned.csv"]


def test_a_bad_grid_names_its_fix():
    for grid, message in (
        ({"rates": (20,)}, r"pass 0\.2"),
        ({"losses": ("focal",)}, "plain, smoothing"),
        ({"losses": ("plain",), "topks": (0.1,)}, "Add dld"),
    ):
        with pytest.raises(InputError, match=message):
            DetectorGrid(**grid)


def write_miniatures():
    """Lay a few scenes out as the DOTA and HRSC2016 downloads are."""
    for seed, split in enumerate(("train", "val")):
        labels = write_dota(Path("DOTA", split), scenes=2, seed=seed) / "labelTxt"
        for version, name in (("1.0", "blue"), ("1.5", "crane"), ("2.0", "helipad")):
            inner = [f"DOTA-v{version}_{split}", f"DOTA-v{version}_{split}_hbb"]
            inner = ["labelTxt", f"{split}set_reclabelTxt"] if version == "1.0" else inner
            for folder, file in itertools.product(inner, labels.iterdir()):
                place = f"DOTA/{split}/labelTxt-v{version}/{folder}/{file.name}"
                write({place: file.read_text().replace("blue", name)})
        for file in labels.iterdir():
            file.unlink()
    rows = read(write_dota(Path("ships"), scenes=3)).to_rows()
    splits = rows["path"].str[-5].map({"0": "train", "1": "val", "2": "test", "3": "test"})
    rows[["path", "label", *rows.filter(regex=r"^[xy]\d")]].assign(split=splits).to_csv(
        "ships/rows.csv", index=False
    )
    labelclean.export("ships/rows.csv", format="hrsc", out="HRSC2016")
    tree = [(1, 1, 4, "warcraft"), (2, 1, 4, "submarine"), (3, 2, 1, "Perry"), (4, 0, 4, "ship")]
    entries = (
        f"<HRSC_Class><Class_ID>10000000{n}</Class_ID><Class_Layer>{layer}</Class_Layer>"
        f"<HRS_Class_ID>10000000{up}</HRS_Class_ID><Class_EngName>{name}</Class_EngName></HRSC_Class>"
        for n, layer, up, name in tree
    )
    Path("HRSC2016/sysdata.xml").write_text(f"<sysdata>{''.join(entries)}</sysdata>")


def commands_of(*script):
    """Yield a script's calls of labelclean, each of which waits. That saves importing torch."""
    write({"bin/labelclean": '#!/bin/sh\necho "$@"\nread -r done\n'})
    Path("bin/labelclean").chmod(0o755)
    environment = os.environ | {"PATH": f"{Path('bin').resolve()}{os.pathsep}{os.environ['PATH']}"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(script, env=environment, **pipes) as shell:
        for line in shell.stdout:
            yield line.split()
            print(file=shell.stdin, flush=True)
    assert shell.returncode == 0


@pytest.mark.parametrize(
    ("script", "arguments", "classes", "scenes"),
    [
        ("dota-v1.0", ["DOTA", "weights"], ["blue", "green", "red"], 3),
        ("dota-v2.0", ["DOTA", "weights"], ["green", "red"], 3),
        ("hrsc2016", ["HRSC2016", "weights"], ["ship", "warcraft"], 2),
        ("competition", ["DOTA", "weights", "DOTA/val/images"], ["green", "helipad", "red"], 3),
    ],
)
@pytest.mark.usefixtures("narrow")
def test_the_papers_commands_run_on_miniatures(backbone, script, arguments, classes, scenes):
    write_miniatures()
    for name in ("lsknet-t", "lsknet-s", "internimage-b"):
        write({f"weights/{name}.safetensors": ""})
    smaller = ["--backbone", BACKBONE, "--weights", backbone.weights, "--preset", "cpu"]
    smaller += ["--scale", "0.5", "--batch-size", "2"]
    smaller += ["--epochs", "3"] if script == "competition" else ["--epochs", "1", "--rates", "0.4"]
    for words in commands_of(EXAMPLES / f"{script}.sh", *arguments, *smaller):
        for option, value in itertools.pairwise(words):  # these are overridden by the smaller ones
            assert option != "--weights" or Path(value).is_file()
            if option == "--backbone":
                with torch.device("meta"):
                    untrained_backbone(value)
        done = run(*words)
        assert done.exit_code == 0, done.stderr
    trained = [file.with_name("summary.json") for file in Path().rglob("detector.safetensors")]
    summaries = [json.loads(file.read_text()) for file in trained]
    assert {tuple(each["classes"]) for each in summaries} == {tuple(classes)}
    assert {each["training_scenes"] for each in summaries} == {scenes}
    assert any(each["settings"]["dld"] for each in summaries)
