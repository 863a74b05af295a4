"""Run by test_column_types.py, on a copy of the package that has a type for the time of day."""

import datetime as dt
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from betasets import BetaSetClassifier, SuperLearner, evaluate, load, read_table
from betasets.cli import main
from betasets.evaluation import check_drift
from betasets.io import TableError
from betasets.learners import LDA


def make_shifts(n_rows, seed):
    """Return rows whose class is the quarter of the day."""
    rng = np.random.default_rng(seed)
    minutes = rng.integers(0, 1440, n_rows)
    times = [dt.time(*divmod(minute, 60)) for minute in minutes.tolist()]
    return pd.DataFrame({"start": times, "noise": rng.normal(size=n_rows)}), minutes // 360


def check_data_frame(learner):
    model = BetaSetClassifier(SuperLearner([learner], cv=2, n_jobs=1), size=1.5, random_state=0)
    model.fit(*make_shifts(200, 0)).calibrate(make_shifts(400, 1)[0])
    assert model.schema_.columns[0].type.name == "time"
    X, y = make_shifts(300, 2)
    # Without the column, the risk would be 1 - 1.5 / 4.
    assert evaluate(model, X, y).risk < 0.05
    assert check_drift(model, X).moved_columns == {}
    assert list(check_drift(model, X.assign(start=None)).moved_columns) == ["start"]
    model.save("model.bsets")
    X.to_csv("new.csv", index=False)
    loaded = load("model.bsets")
    sets = loaded.predict_set(read_table("new.csv", like=loaded))
    np.testing.assert_array_equal(sets, model.predict_set(X))


def check_file():
    X, y = make_shifts(400, 0)
    X.assign(y=y).to_csv("train.csv", index=False)
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["fit", "train.csv", "--target=y", "--learners=lda", "--jobs=1", "-o", "m.bsets"])
    model = load("m.bsets")
    assert model.schema_.columns[0].type.name == "time"
    Path("new.csv").write_text("start,noise\n14:05,1\n25:61,2\n")
    with pytest.raises(TableError, match="row 3, column 'start': '25:61' is not a time"):
        read_table("new.csv", like=model)


if __name__ == "__main__":
    check_data_frame(LinearDiscriminantAnalysis())
    check_data_frame(LDA())
    check_file()
