"""Detection quality beside the peer's `accurate` recipe, on the same manifests."""

import argparse
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from common import SEEDS, arguments, print_table, run_peer

import labelclean

SETTINGS = {
    "none": {"rate": 0},
    "10% uniform": {"rate": 0.1},
    "30% asym 0.75": {"rate": 0.3, "type": "asym", "sparsity": 0.75},
    "50% uniform": {"rate": 0.5},
}
# Its grades shade into each other, so it is shown but kept out of the average.
AMBIGUOUS = "elpv"


def peer_figures(args: argparse.Namespace, name: str, manifest: Path) -> dict[str, float]:
    """Run the peer, unless it has already judged this very manifest."""
    digest = hashlib.sha256(repr(args.peer).encode() + manifest.read_bytes()).hexdigest()
    saved = args.work / f"peer-{digest[:16]}.json"
    if not saved.exists():
        cache = args.work / f"peer-{name}.npy"
        figures = run_peer(args.peer, manifest, "--backbone", "accurate", "--cache", cache)
        saved.write_text(json.dumps(figures))
    return json.loads(saved.read_text())


def measure(args: argparse.Namespace) -> Iterator[dict[str, object]]:
    """Yield the figures of every set, setting and seed."""
    out = args.work / "scratch"
    for name in args.sets:
        for setting, noise in SETTINGS.items():
            for seed in SEEDS if noise["rate"] else SEEDS[:1]:
                labelclean.inject(args.data / name, out=out, seed=seed, **noise)
                result = labelclean.detect(out, out=out, action="relabel")
                summary, peer = result.summary, peer_figures(args, name, out / "manifest.csv")
                changed = result.changes.query("action == 'relabel'")
                truth = result.findings.set_index("path").loc[changed["path"], "true_label"]
                yield {
                    "set": name,
                    "noise": setting,
                    **summary["evaluation"],
                    "flagged": summary["flagged"] / summary["samples"],
                    "estimate": summary["estimated_noise"] or 0,
                    "relabelled": len(changed),
                    "right": (truth.to_numpy() == changed["new_label"].to_numpy()).sum(),
                    **{f"peer_{key}": value for key, value in peer.items()},
                }


def main() -> None:
    args = arguments(__doc__, ("eurosat", "ucmerced", "grocery", AMBIGUOUS), peer=True)
    means = pd.DataFrame(measure(args)).groupby(["set", "noise"], sort=False).mean().reset_index()
    noisy = means.query("noise != 'none'")
    print_table(
        ("Set", "Noise", "F1", "Remaining noise", "Estimate", "Replaced labels right"),
        (
            (
                row.set,
                row.noise,
                f"{row.f1:.3f} / {row.peer_f1:.3f}",
                f"{row.remaining_noise:.2%} / {row.peer_remaining_noise:.2%}",
                f"{row.estimate:.1%} / {row.peer_flagged_share:.1%}",
                f"{row.right / row.relabelled:.1%} of {row.relabelled:.0f}"
                if row.relabelled
                else "-",
            )
            for row in noisy.itertuples()
        ),
    )
    print_table(
        ("Set", "Flagged with no noise added"),
        (
            (row.set, f"{row.flagged:.2%} / {row.peer_flagged_share:.2%}")
            for row in means.query("noise == 'none'").itertuples()
        ),
    )
    ours, theirs = 1 - noisy.loc[noisy["set"] != AMBIGUOUS, ["f1", "peer_f1"]].mean()
    print(f"\nCells are labelclean / peer. Mistakes (1 - F1): {ours:.4f} / {theirs:.4f}")


if __name__ == "__main__":
    main()
