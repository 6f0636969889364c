"""Augmented copies: how many are found, what else is, and what they do to the default method."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from common import SEEDS, arguments, clean_rows, detect, plant, print_table
from PIL import Image, ImageEnhance, ImageFilter

from labelclean import Observer
from labelclean.copies import Copies, Kind, find_copies
from labelclean.dataset.contents import identify
from labelclean.dataset.images import Rendering
from labelclean.metrics import evaluate

PHOTOS, FEWEST_IN_CLASS, COPIES_EACH = 600, 25, 3
Augmentation = Callable[[Image.Image, np.random.Generator], Image.Image]


def usual(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Turn by up to 15 degrees, crop up to 20% of each side anywhere, and brighten by up to 25%."""
    size = np.array(photo.size)
    kept = size * rng.uniform(0.8, 1)
    corner = rng.uniform(0, size - kept)
    turned = photo.rotate(rng.uniform(-15, 15), Image.Resampling.BILINEAR)
    cropped = turned.resize(photo.size, box=(*corner, *(corner + kept)))
    return ImageEnhance.Brightness(cropped).enhance(rng.uniform(0.75, 1.25))


def harsh(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Also flip or turn a quarter, shear by up to 10 degrees, shift the hue, blur and add noise."""
    photo = photo.transpose(Image.Transpose(rng.integers(7)))
    across, down = np.tan(np.radians(rng.uniform(-10, 10, 2)))
    shear = (1, across, -across * photo.height / 2, down, 1, -down * photo.width / 2)
    photo = photo.transform(photo.size, Image.Transform.AFFINE, shear, Image.Resampling.BILINEAR)
    hsv = np.array(usual(photo, rng).convert("HSV"))
    hsv[..., 0] += np.uint8(rng.integers(-18, 19) % 256)
    photo = Image.frombytes("HSV", photo.size, hsv.tobytes()).convert("RGB")
    pixels = np.array(photo.filter(ImageFilter.GaussianBlur(rng.uniform(0, photo.width / 128))))
    noisy = pixels + rng.normal(0, rng.uniform(0, 5), pixels.shape)
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))


def augmented(rows: pd.DataFrame, augment: Augmentation, folder: Path, named: bool) -> pd.DataFrame:
    """Replace each photo with its copies. The column `photo` tells which it was."""
    rng, copies = np.random.default_rng(0), rows.loc[rows.index.repeat(COPIES_EACH)]
    folder.mkdir(parents=True, exist_ok=True)
    files = []
    for photo, path in copies["path"].items():
        stem = f"{photo}_jpg.rf." * named + rng.bytes(16).hex()
        files.append(str(folder.resolve() / f"{stem}.jpg"))
        augment(Image.open(path).convert("RGB"), rng).save(files[-1])
    return copies.assign(path=files).reset_index(names="photo")


def some_photos(rows: pd.DataFrame) -> pd.DataFrame:
    """Take about PHOTOS rows, from as many classes as can then still be judged."""
    rows = rows.assign(label=rows.get("true_label", rows["label"])).sample(frac=1, random_state=0)
    classes = rows["label"].value_counts().index[: PHOTOS // FEWEST_IN_CLASS]
    rows = rows[rows["label"].isin(classes)].groupby("label").head(PHOTOS // len(classes))
    return rows[["path", "label"]].reset_index(drop=True)


def search(files: pd.Series) -> Copies:
    return find_copies(identify(files.tolist(), Observer()), Rendering(), None, Observer())


def pair_count(*groupings: np.ndarray) -> int:
    """Count the pairs of rows that all the groupings keep together."""
    sizes = np.unique(np.column_stack(groupings), axis=0, return_counts=True)[1]
    return int((sizes * (sizes - 1) // 2).sum())


def found(copies: pd.DataFrame) -> tuple[str, ...]:
    """Return the shares of true pairs called copies and held out, and the other pairs so called."""
    result, photos = search(copies["path"]), copies["photo"].to_numpy()
    called, held = result.groups(Kind.AUGMENTED), result.hold_out_groups()
    shares = (pair_count(photos, groups) / pair_count(photos) for groups in (called, held))
    return *(f"{x:.1%}" for x in shares), str(pair_count(called) - pair_count(photos, called))


def mean_f1(photos: pd.DataFrame, copies: pd.DataFrame, work: Path) -> str:
    """Plant 10% uniform noise in the photos. All copies of a photo share its label."""
    scores = []
    for seed in SEEDS:
        noisy = plant(photos, work, rate=0.1, seed=seed)
        noisy.index = [(work / "scratch" / path).resolve() for path in noisy["path"]]
        labels = noisy.loc[photos["path"].map(Path), "label"].to_numpy()[copies["photo"]]
        rows = copies[["path"]].assign(label=labels)
        flags = detect(rows, work, report_limit=0).findings.sort_values("path")["status"] == "wrong"
        wrong = (rows["label"] != copies["label"]).to_numpy()[np.argsort(rows["path"])]
        scores.append(evaluate(flags.to_numpy(), wrong).f1)
    return f"{np.mean(scores):.3f}"


def main() -> None:
    sets = ("eurosat", "ucmerced", "grocery")
    args = arguments(__doc__, sets, peer=False, parts=("usual", "harsh", "untouched"))
    for augment in (usual, harsh):
        if augment.__name__ not in args.parts:
            continue

        def results(augment: Augmentation = augment) -> Iterator[tuple[str, ...]]:
            for name in args.sets:
                photos = some_photos(clean_rows(args.data / name, args.work))
                alone = mean_f1(photos, photos.reset_index(names="photo"), args.work)
                for named in (False, True):
                    folder = args.work / f"{name}-{augment.__name__}"
                    copies = augmented(photos, augment, folder, named)
                    f1 = mean_f1(photos, copies, args.work)
                    yield name, "yes" if named else "no", *found(copies), alone, f1

        header = ("Names", "Called copies", "Held out", "Other pairs", "F1 alone", "F1 with copies")
        print_table((f"Set, {augment.__name__}", *header), results())
    if "untouched" in args.parts:
        kinds = {name: search(images_in(args.data / name)).links["kind"] for name in args.sets}
        bins = [Kind.RESAVED, Kind.AUGMENTED, Kind.OVERLAP, Kind.OVERLAP + 0.5]
        print_table(
            ("Set", "Whole-image copies", "Augmented copies", "Overlaps"),
            ((name, *np.histogram(each, bins)[0]) for name, each in kinds.items()),
        )


def images_in(folder: Path) -> pd.Series:
    files = (file for file in folder.rglob("*") if file.suffix in (".jpg", ".png"))
    return pd.Series([str(file) for file in files if file.parent.name != "masks"])


if __name__ == "__main__":
    main()
