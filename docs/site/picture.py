"""Draw the README's picture, docs/sets.png, from a model of handwritten digits."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.utils import shuffle

from betasets import BetaSetClassifier

EXAMPLE_SIZES = (1, 1, 2, 4)
SELECTED_COLOR, EXCLUDED_COLOR, THRESHOLD_COLOR = "#0072b2", "#c4c9ce", "#b34700"

images, y = shuffle(*load_digits(return_X_y=True), random_state=0)
X = images / 16
model = BetaSetClassifier(LogisticRegression(), size=2, random_state=0)
model.fit(X[:100], y[:100]).calibrate(X[100:900])
X, y = X[900:], y[900:]
sets, probabilities = model.predict_set(X), model.predict_proba(X)
threshold = model.calibrator_.threshold_

# The first new rows whose sets have those sizes.
rows: list[int] = []
for size in EXAMPLE_SIZES:
    rows.append(next(row for row in np.flatnonzero(sets.sum(axis=1) == size) if row not in rows))

figure, axes = plt.subplots(1, len(rows), figsize=(9, 2.7), sharey=True, layout="constrained")
for ax, row in zip(axes, rows, strict=True):
    ax.bar(
        model.classes_,
        probabilities[row],
        color=np.where(sets[row], SELECTED_COLOR, EXCLUDED_COLOR),
    )
    ax.axhline(threshold, color=THRESHOLD_COLOR, linestyle="--", linewidth=1.2)
    ax.set(xticks=model.classes_, yscale="log", ylim=(1e-3, 1))
    ax.set_yticks([0.001, 0.01, 0.1, 1], ["0.1%", "1%", "10%", "100%"])
    ax.minorticks_off()
    ax.spines[["top", "right"]].set_visible(False)
    inset = ax.inset_axes((0, 1.06, 0.24, 0.3))
    inset.imshow(X[row].reshape(8, 8), cmap="gray_r")
    inset.set(xticks=[], yticks=[])
    labels = ", ".join(map(str, model.classes_[sets[row]]))
    ax.text(0.28, 1.17, f"→ {{{labels}}}", size=14, color=SELECTED_COLOR, transform=ax.transAxes)
axes[0].set_ylabel("probability")
figure.supxlabel(
    "A set holds the labels above the dashed line. One line serves every row, placed so that "
    "sets hold 2 labels on average.",
    size=10,
    color=THRESHOLD_COLOR,
)
figure.savefig(Path(__file__).parents[1] / "sets.png", dpi=160)
print(f"On {len(y)} new rows the mean size is {sets.sum(axis=1).mean():.2f}.")
