"""Write files.tar.xz with labelclean 0.3.0. README.md says how to run it."""

import json
import os
import shutil
import tarfile
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image, ImageDraw
from playwright.sync_api import sync_playwright
from safetensors.numpy import save_file

import labelclean
from labelclean.dataset.geometry import corners_of
from labelclean.detector import checkpoints, recipes

HERE = Path(__file__).resolve().parent
COLOURS = {"blue": (40, 60, 200), "green": (50, 190, 60), "red": (200, 50, 40)}
EMBEDDING = labelclean.EmbedOptions(weights="weights.safetensors", input_size=28)
BOX_FORMATS = ("dota", "coco", "yolo", "voc")
rng = np.random.default_rng(0)


def mottled(colour, cells, spread=25):
    return Image.fromarray(rng.normal(colour, spread, (*cells, 3)).clip(0, 255).astype(np.uint8))


def write_photos():
    """Three colours, with four blue pictures in `red`, and two pairs of exact copies."""
    names = [
        (f"{split}/{label}/{number:02}.png", label)
        for split, count in (("train", 24), ("val", 3))
        for label in COLOURS
        for number in range(count)
    ]
    names += [(f"train/red/{name}.png", "blue") for name in ("keep", "relabel", "drop", "open")]
    for name, colour in names:
        file = Path("photos", name)
        file.parent.mkdir(parents=True, exist_ok=True)
        mottled(COLOURS[colour], (8, 8)).resize((16, 16), Image.Resampling.NEAREST).save(file)
    shutil.copy("photos/train/green/00.png", "photos/train/green/twin.png")
    shutil.copy("photos/train/blue/00.png", "photos/val/blue/leak.png")


def write_scenes():
    """Six boxes in each of sixteen scenes. The first of s0 to s3 has the next colour's label."""
    for folder in ("images", "labelTxt"):
        Path("dota", folder).mkdir(parents=True)
    for scene in range(17):
        image = mottled((110, 110, 110), (6, 10), 6).resize((200, 120), Image.Resampling.NEAREST)
        lines = ["imagesource:drawn", "gsd:0.5"]
        for place in range(6 if scene < 16 else 0):
            colour = list(COLOURS)[(place + scene) % 3]
            centre, sides = (40 + 60 * (place % 3), 30 + 60 * (place // 3)), ((26, 14), (36, 20))
            corners = np.round(corners_of(*centre, *rng.uniform(*sides), rng.uniform(0, 3)), 1)
            shade = rng.normal(COLOURS[colour], 8).astype(int)
            ImageDraw.Draw(image).polygon(corners.tolist(), tuple(shade.tolist()))
            label = list(COLOURS)[(scene + 1) % 3] if place == 0 and scene < 4 else colour
            lines.append(f"{' '.join(map(str, corners))} {label} {int(place == 5)}")
        image.save(f"dota/images/s{scene}.png")
        Path(f"dota/labelTxt/s{scene}.txt").write_text("\n".join(lines) + "\n")
    for name in BOX_FORMATS[1:]:
        labelclean.export("dota", format=name, out=name)
        Path(name, ".labelclean-output").unlink()
    # A polygon that is no rectangle is known by the rectangle around it.
    document = json.loads(Path("coco/annotations.json").read_text())
    for annotation in document["annotations"]:
        annotation["segmentation"][0] += [
            round(float(np.mean(annotation["segmentation"][0][axis::2])), 1) for axis in (0, 1)
        ]
    Path("coco/annotations.json").write_text(json.dumps(document))


def write_weights(width=64, depth=12):
    """A transformer in DINOv2's layout that only averages colours, and so compresses well."""
    eye, ones, zeros = np.eye(width), np.ones(width), np.zeros(width)
    layers = {"patch_embed.proj": rng.normal(0, 0.01, (width, 3, 1, 1)) * np.ones((14, 14))}
    layers["norm"] = ones
    tensors = {"cls_token": np.zeros((1, 1, width)), "pos_embed": rng.normal(0, 2, (1, 5, width))}
    for block in (f"blocks.{number}" for number in range(depth)):
        layers |= {f"{block}.{name}": ones for name in ("norm1", "norm2")}
        layers[f"{block}.attn.qkv"] = np.vstack([0 * eye, 0 * eye, eye])
        layers |= {f"{block}.{name}": eye for name in ("attn.proj", "mlp.fc1", "mlp.fc2")}
        tensors |= {f"{block}.ls1.gamma": 0.25 * ones, f"{block}.ls2.gamma": zeros}
    for name, weight in layers.items():
        tensors |= {f"{name}.weight": weight, f"{name}.bias": np.zeros(len(weight))}
    save_file({name: t.astype(np.float16) for name, t in tensors.items()}, "weights.safetensors")


def decide(browser, result, choices, file):
    """Press the buttons of a report, and save its decisions. A choice is a path's end and a key."""
    page = browser.new_page()
    page.goto((result.out / "report.html").resolve().as_uri())
    suspects = json.loads(page.locator("#state").text_content())["suspects"]
    for ending, action in choices.items():
        index = next(n for n, suspect in enumerate(suspects) if suspect["path"].endswith(ending))
        page.locator(".suspect").nth(index).locator(f"[data-action={action}]").click()
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(file)


def write_reviews(browser):
    for name in ("photos", *BOX_FORMATS):
        found = labelclean.detect(name, out=f"{name}-detect", embedding=EMBEDDING)
        assert found.summary["flagged"] == 4, found.findings.head(6).to_string()
        choices = {"keep.png": "keep", "relabel.png": "relabel", "drop.png": "drop"}
        if name != "photos":
            choices = {"s0.png": "keep", "s1.png": "relabel", "s2.png": "drop"}
        decide(browser, found, choices, f"{name}-decisions.csv")
        labelclean.check(
            name, baseline=f"{name}-baseline.txt", update_baseline=True, embedding=EMBEDDING
        )
    copies = {"green/twin.png": "drop", "blue/leak.png": "keep", "train/blue/00.png": "keep"}
    decide(browser, labelclean.check("photos", embedding=EMBEDDING), copies, "copies-decisions.csv")


def write_detector():
    """Train the smallest network that 0.3.0 can: its `cpu` preset, narrowed, on a tiny backbone."""
    preset, backbone = recipes.PRESETS["cpu"], "test_efficientnet"
    narrow = replace(preset.architecture, pyramid_width=8, head_width=32)
    recipes.PRESETS["cpu"] = replace(preset, architecture=narrow)
    write = checkpoints.write  # weights with fewer digits compress to half the size
    checkpoints.write = lambda file, tensors, described: write(
        file, {name: t.bfloat16().to(t.dtype) for name, t in tensors.items()}, described
    )
    torch.manual_seed(0)
    start = timm.create_model(backbone)
    with torch.no_grad():  # BatchNorm's statistics are frozen in training, so they must be usable
        for _ in range(40):
            start(torch.nn.functional.interpolate(torch.randn(4, 3, 8, 8), size=64))
    save_file({n: t.numpy() for n, t in start.state_dict().items()}, "backbone.safetensors")
    labelclean.train_det(
        "dota-detect/cleaned.csv",
        val="dota-detect/cleaned.csv",
        out="detector",
        detector=labelclean.DetectorOptions(epochs=30, learning_rate=5e-3, scale=1),
        embedding=labelclean.EmbedOptions(backbone=backbone, weights="backbone.safetensors"),
    )
    exact = labelclean.EmbedOptions(device="cpu", precision="fp32")
    labelclean.predict_det("dota", checkpoint="detector", out="predicted", embedding=exact)


def store():
    kept = [f"{name}/**/*.*" for name in ("photos", *BOX_FORMATS)]
    kept += ["weights.safetensors", "*-baseline.txt", "*-decisions.csv", "*-inject/manifest.csv"]
    kept += [
        "*-detect/cleaned.csv",
        "*-detect/.labelclean-output",
        "probe/*",
        "probe-*/findings.csv",
    ]
    kept += ["detector/detector.safetensors", "predicted/predictions.csv"]
    with tarfile.open(HERE / "files.tar.xz", "w:xz", format=tarfile.USTAR_FORMAT) as archive:
        for file in sorted(file for pattern in kept for file in Path().glob(pattern)):
            entry = tarfile.TarInfo(file.as_posix())  # without the owner and the time
            entry.size = file.stat().st_size
            with file.open("rb") as stream:
                archive.addfile(entry, stream)


def main():
    assert labelclean.__version__ == "0.3.0"
    write_photos()
    write_scenes()
    write_weights()
    with sync_playwright() as playwright:
        write_reviews(playwright.chromium.launch(executable_path=shutil.which("chromium")))
    for name in ("photos", "dota"):
        labelclean.inject(name, rate=0.1, out=f"{name}-inject")
    labelclean.train("photos", out="probe", embedding=EMBEDDING)
    for method in ("aum", "cl", "topofilter"):
        labelclean.detect(from_train="probe", method=method, out=f"probe-{method}")
    write_detector()
    store()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["LABELCLEAN_CACHE_DIR"] = ".cache"
        main()
