"""Find wrong labels with features from a model of your own. No image has to exist."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

import labelclean

folder = Path("labelclean-out/own-features")
folder.mkdir(parents=True, exist_ok=True)

# Raw pixels stand in for your model's embeddings: one row for each row of the manifest.
digits = load_digits()
np.save(folder / "features.npy", digits.data)
paths = [f"digit-{row}.png" for row in range(len(digits.target))]
pd.DataFrame({"path": paths, "label": digits.target}).to_csv(folder / "labels.csv", index=False)

noisy = labelclean.inject(folder / "labels.csv", out=folder / "noisy", rate=0.2)
result = labelclean.detect(
    noisy.out, features=folder / "features.npy", action="relabel", out=folder / "checked"
)

print(result.findings[["path", "label", "suggested_label", "score"]].head())
print(f"Estimated noise: {result.summary['estimated_noise']:.1%}")
