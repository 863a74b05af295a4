"""Write the stored models of the current format, with their expected results.

Run `python tests/saved/formats/make.py` once for each new format. It writes only the models that
the format's directory lacks: every later release must open the others as they are.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import warnings
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from uuid import UUID

import numpy as np
import pandas as pd
from scipy import sparse, stats
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer

from betasets import BetaSetClassifier, Loss, SuperLearner, learners, read_table
from betasets.ensemble import LOSSES, LinearMinimizer
from betasets.ensemble.links import compressed_logit
from betasets.evaluation import coverage_scorer
from betasets.learners.estimators import LabelEncodedClassifier
from betasets.learners.strong import BoostedTrees, Logistic, Network
from betasets.learners.strong.library import DataShape, select_strong_members
from betasets.rbridge.installation import r_home
from betasets.saved.archive import FORMAT

OUTPUT_DIRECTORY = Path(__file__).parent.resolve() / str(FORMAT)


def make_leaf_data(n_rows, seed):
    rng = np.random.default_rng(seed)
    codes = np.arange(n_rows) % 3
    table = pd.DataFrame(
        {
            "length": (rng.normal(size=n_rows) + codes).round(3),
            "width": (rng.normal(size=n_rows) + codes % 2).round(3),
            "site": rng.choice(["north", "south"], n_rows),
        }
    )
    return table, np.array(["birch", "oak", "pine"])[codes]


def add_every_column_type(table):
    """Add columns with missing values and ordered levels, derived from those of rows.csv."""
    steps = (table["length"].abs() * 1000).round().astype(int)
    return table.assign(
        gappy=table["width"].where(steps % 4 > 0),
        grade=pd.cut(table["length"], [-9, 0.5, 1.5, 9], labels=["low", "mid", "high"]),
        habit=pd.Categorical(np.where(steps % 3 > 0, "tree", None), ["tree", "shrub"]),
        found=pd.Timestamp("2020-01-01") + pd.to_timedelta(steps % 400, unit="D"),
        dried=pd.to_timedelta(steps % 50, unit="h"),
        lobed=steps % 2 == 0,
    )


# Two levels of each type that is stored under a tag of `builtin_types.CODECS`.
TYPED_LEVELS = {
    "timestamp": [pd.Timestamp("2020-01-01 06:00"), pd.Timestamp("2021-06-01")],
    "zoned_timestamp": list(pd.date_range("2020-01-01", periods=2, tz="Europe/Paris")),
    "duration": [pd.Timedelta(hours=1), pd.Timedelta(days=2)],
    "period": [pd.Period("2020-01"), pd.Period("2020-02")],
    "interval": [pd.Interval(0, 1.5), pd.Interval(1.5, 3)],
    "datetime": [datetime(2020, 1, 1, 6, 30), datetime(2021, 6, 1)],
    "date": [date(2020, 1, 1), date(2021, 6, 1)],
    "time": [time(6, 30), time(18, 0, 1)],
    "timedelta": [timedelta(hours=1), timedelta(days=2, microseconds=3)],
    "decimal": [Decimal("0.10"), Decimal("2.5")],
    "fraction": [Fraction(1, 3), Fraction(5, 2)],
    "uuid": [UUID(int=1), UUID(int=2)],
    "path": [Path("a.png"), Path("b.png")],
}


def add_typed_columns(table):
    """Add a column for each of TYPED_LEVELS, one with a time zone, and one with a rare level."""
    steps = (table["length"].abs() * 1000).round().astype(int)
    categoricals = {
        name: pd.Categorical.from_codes(steps // divisor % 2, pd.Index(levels, dtype=object))
        for divisor, (name, levels) in enumerate(TYPED_LEVELS.items(), 1)
    }
    return table.assign(
        **categoricals,
        zoned=pd.Timestamp("2020-01-01", tz="Europe/Paris") + pd.to_timedelta(steps, unit="h"),
        observer=np.where(np.arange(len(table)) == 0, "rare", np.where(steps % 2, "a", "b")),
    )


def convert_to_texts(table):
    return [f"{row.site} l{round(row.length)} w{round(row.width)}" for row in table.itertuples()]


def convert_to_wide_matrix(table):
    """Return `length`, `width` and 2,500 indicator columns as a sparse matrix."""
    columns = (table["length"].abs() * 1000).round().astype(int) % 2500
    indicators = sparse.eye_array(2500, format="csr")[columns.to_numpy()]
    return sparse.hstack([sparse.csr_array(table[["length", "width"]]), indicators], "csr")


# By a model's `form` in expected.json: converts rows.csv to the model's input.
INPUT_BUILDERS = {
    "frame": lambda table: table,
    "kinds": add_every_column_type,
    "array": lambda table: table[["length", "width"]].to_numpy(),
    "sparse": lambda table: sparse.csr_array(table[["length", "width"]].to_numpy()),
    "numeric": lambda table: table[["length", "width"]],
    "float32": lambda table: table[["length", "width"]].to_numpy(np.float32),
    "typed": add_typed_columns,
    "texts": convert_to_texts,
    "wide": convert_to_wide_matrix,
}


def build_all_learners():
    strong = select_strong_members(DataShape(60, 4, 3)).members.items()
    for _, member in strong:
        member.set_params(**{"n_trees": 5} if "n_trees" in member.get_params() else {})
    return [
        learners.RandomForest(ntree=5),
        learners.Polyclass(),
        learners.SVM(),
        learners.KKNN(),
        learners.Glmnet(params={"nlambda": 5}),
        learners.Ranger(num_trees=5),
        learners.Multinom(),
        ("mass", learners.LDA()),
        LinearMinimizer(),
        LogisticRegression(),
        *strong,
    ]


def build_r_model(X, y):
    X.assign(y=y).to_csv("train.csv", index=False)
    code = (
        'set.seed(1); train <- read.csv("train.csv", stringsAsFactors = TRUE);'
        'saveRDS(randomForest::randomForest(y ~ ., train, ntree = 9), "forest.rds")'
    )
    subprocess.run([r_home() / "bin" / "Rscript", "--vanilla", "-e", code], check=True)
    return learners.RModel("forest.rds")


def build_r_function_learner():
    os.environ["R_HOME"] = str(r_home())
    from rpy2.robjects import r

    return learners.RLearner(
        r("function(x, y) MASS::lda(x, y)"), r("function(model, x) predict(model, x)$posterior")
    )


def build_python_models(X, y):
    """Map each name to a model and its key in INPUT_BUILDERS."""
    custom_learner = learners.RLearner(
        "function(x, y) MASS::lda(y ~ ., x)",
        "function(model, x) predict(model, x)$posterior",
        frame=True,
    )
    custom_loss = Loss(LOSSES["logistic"].phi, compressed_logit)
    numbers = make_column_transformer(("passthrough", ["length", "width"]))
    search = GridSearchCV(
        make_pipeline(numbers, LogisticRegression()),
        {"logisticregression__C": [0.1, 1]},
        scoring=coverage_scorer(1.5),
    )
    mixed = [learners.RandomForest(ntree=5), learners.KKNN(), LinearMinimizer()]
    boosted = BoostedTrees(n_rounds=4)
    splines = RandomizedSearchCV(
        make_pipeline(SplineTransformer(), LogisticRegression()),
        {"logisticregression__C": stats.loguniform(0.1, 10)},
        n_iter=2,
        cv=2,
    )
    costs, order = {"birch": 3, "oak": 1, "pine": 0.5}, ["oak", "birch", "pine"]
    model = BetaSetClassifier
    return {
        "ready": (model(SuperLearner(build_all_learners(), cv=2, strict=True), 1.5), "frame"),
        # Its scores are tied, so its sets pin the hashes that break ties.
        "tied": (model(learners.KKNN(k=2, kernel="rectangular"), 1.8), "frame"),
        "own-code": (model(custom_learner, rule="class_coverage", coverage=0.8), "frame"),
        "r-model": (model(build_r_model(X, y), 1.5), "frame"),
        "r-function": (model(build_r_function_learner(), rule="coverage", coverage=0.8), "frame"),
        "caret": (model(learners.Caret("rpart", {"cp": 0.01}), 1.5), "frame"),
        "tidymodels": (model(learners.Tidymodels("decision_tree()"), 1.5), "frame"),
        "mlr3": (model(learners.Mlr3("classif.rpart"), 1.5), "frame"),
        "own-loss": (model(SuperLearner([LinearMinimizer()], custom_loss, cv=2), 1.5), "array"),
        "scorer": (model(search, 1.5, rule="top"), "frame"),
        "by-site": (model(learners.LDA(), 1.5, min_size=1, max_size=2), "frame"),
        "kinds": (model(SuperLearner(mixed, cv=2, strict=True), 1.5), "kinds"),
        "sparse": (model(LogisticRegression(), rule="cost", cost=0.2), "sparse"),
        "splines": (model(splines, 1.5), "array"),
        "coded": (model(LabelEncodedClassifier(LogisticRegression()), 1.5), "array"),
        "class-weight": (model(learners.LDA(), 1.5, class_weight=costs), "frame"),
        "class-shares": (model(SuperLearner([LinearMinimizer()], cv=2), 1.5), "frame"),
        "interval": (model(learners.LDA(), 1.5, rule="interval", class_order=order), "frame"),
        "boosted": (model(SuperLearner([("boosted_trees", boosted)], "softmax", 2), 1.5), "frame"),
    }


def save_python_models(existing_names):
    (X, y), (calibration, calibration_labels) = make_leaf_data(60, 0), make_leaf_data(90, 1)
    rows = read_table(OUTPUT_DIRECTORY / "rows.csv")
    for name, (model, form) in build_python_models(X, y).items():
        if name in existing_names:
            continue
        convert, by, options = INPUT_BUILDERS[form], None, {}
        if name == "by-site":
            by, row_indices = rows["site"], np.arange(len(calibration))
            options = {
                "by": calibration["site"],
                "groups": row_indices // 2,
                "sample_weight": 1 + row_indices % 2,
            }
        elif name == "class-shares":
            options = {"class_shares": {"birch": 0.7, "oak": 0.2, "pine": 0.1}}
        model.set_params(random_state=0).fit(convert(X), y)
        model.calibrate(convert(calibration), calibration_labels, **options).save(
            OUTPUT_DIRECTORY / f"{name}.bsets"
        )
        sets = model.predict_frame(convert(rows), by=by)["labels"].tolist()
        expected = {"sets": sets, "form": form} | ({} if by is None else {"by": "site"})
        if name in ("ready", "kinds"):
            by_learner = model.estimator_.learner_proba(convert(rows[:2]))
            expected["learners"] = {key: p.round(6).tolist() for key, p in by_learner.items()}
        yield name, expected


def build_r_model_with_options(X, y):
    X.assign(y=y).to_csv("train.csv", index=False)
    code = (
        'train <- read.csv("train.csv", stringsAsFactors = TRUE);'
        'train$y <- ordered(train$y, c("oak", "birch", "pine")); saveRDS(train, "train.rds");'
        'saveRDS(MASS::polr(y ~ ., train), "polr.rds")'
    )
    subprocess.run([r_home() / "bin" / "Rscript", "--vanilla", "-e", code], check=True)
    return learners.RModel(
        "polr.rds",
        'function(model, x) log(predict(model, x, type = "probs"))',
        template="train.rds",
        classes=["oak", "birch", "pine"],
        levels={"site": ["north", "south"]},
        packages=["MASS"],
        logits=True,
        timeout=600,
    )


def build_optional_field_estimators(X, y):
    """Map each name to an estimator and its key in INPUT_BUILDERS.

    They hold the classes, constants, tags and non-default fields that `build_python_models` lacks.
    """

    def build_ensemble(members, cv=2, **options):
        named = [(f"member{index}", member) for index, member in enumerate(members)]
        return SuperLearner(named, cv=cv, strict=True, **options)

    # A renamed loss is stored as its four functions, and a built-in loss as one constant.
    built_in = [LOSSES[name] for name in ("boosting", "logistic", "squared")]
    losses = [*built_in, *(replace(loss, name=f"custom {loss.name}") for loss in built_in)]
    folds = [(range(30), range(30, 60)), (range(30, 60), range(30))]
    strong = select_strong_members(DataShape(60, 2, 3)).members
    strong["kernel_discriminant"].set_params(n_centres=60)
    strong["kernel_ridge"].set_params(n_centres=10, metric__sample_rows=30)
    strong["extra_trees"].set_params(n_trees=3)
    names = ["lda", "qda", "naive_bayes", "hull", "kernel_ridge", "kernel_discriminant"]
    members = [*(strong[name] for name in [*names, "extra_trees"]), BoostedTrees(2), Logistic(2)]
    # A member of a pipeline receives the DataFrame, so it stores `feature_names_in_`.
    pipelines = [make_pipeline(member) for member in members]
    r_members = [
        learners.RandomForest(3, mtry=1, nodesize=5, params={"replace": False}, timeout=600),
        learners.Polyclass(penalty=2, maxdim=4, additive=True, params={"delete": 1}, timeout=600),
        learners.SVM("polynomial", cost=2, gamma=0.5, params={"degree": 2}, timeout=600),
        learners.KKNN(5, distance=1, params={"scale": False}, timeout=600),
        learners.Glmnet(alpha=0.5, s=0.05, params={"nlambda": 5}, timeout=600),
        learners.Ranger(3, mtry=1, min_node_size=5, params={"replace": False}, timeout=600),
        learners.Multinom(decay=0.1, maxit=20, params={"Hess": True}, timeout=600),
        learners.LDA("mle", params={"tol": 0.001}, timeout=600),
    ]
    r_code_members = [
        learners.RLearner(
            "function(x, y, tol) MASS::lda(x, y, tol = tol)",
            "function(model, x) log(predict(model, x)$posterior)",
            params={"tol": 0.001},
            logits=True,
            timeout=600,
        ),
        # These time out: their parameters and `failures_` are stored, but no large R object.
        learners.Caret("rpart", cv=2, params={"model": False}, frame=True, timeout=0.001),
        learners.Tidymodels("decision_tree()", params={"min_n": 5}, frame=True, timeout=0.001),
        learners.Mlr3("classif.rpart", params={"maxdepth": 2}, frame=True, timeout=0.001),
    ]
    search = GridSearchCV(
        make_pipeline(SimpleImputer(missing_values=pd.NA), LogisticRegression()),
        {"logisticregression__C": [1, 2], "logisticregression__tol": [np.float32(0.001)]},
        scoring=coverage_scorer(1.5, min_size=1, max_size=2).set_score_request(sample_weight=False),
        cv=2,
    )
    options = {"n_jobs": 1, "timeout": 600, "on_error": "raise", "allow_fitted": True}
    return {
        "network": (Network(random_state=0), "numeric"),
        "strong-library": (SuperLearner("strong", cv=2), "frame"),
        "strong-options": (build_ensemble(pipelines, **options), "numeric"),
        "losses": (build_ensemble([LinearMinimizer(loss, 2) for loss in losses], folds), "array"),
        "r-options": (build_ensemble(r_members), "frame"),
        "r-code-options": (build_ensemble(r_code_members), "frame"),
        "r-model-options": (build_r_model_with_options(X, y), "frame"),
        "typed-levels": (LinearMinimizer(), "typed"),
        "search-options": (search, "numeric"),
        "texts": (make_pipeline(CountVectorizer(), LogisticRegression()), "texts"),
        "float32": (learners.Encoded(LogisticRegression()), "float32"),
        "wide": (build_ensemble([Logistic(), strong["lda"]]), "wide"),
        "copied-rows": (LinearMinimizer(), "frame"),
        "interval-options": (LinearMinimizer(), "frame"),
    }


def describe_levels(model):
    """Return the type and text of each level, and the time zone, by column name."""
    return {
        column.name: [column.time_zone, *(f"{type(x).__name__} {x}" for x in column.levels)]
        for column in model.schema_.columns
    }


def save_optional_field_models(existing_names):
    (X, y), (calibration, _) = make_leaf_data(60, 0), make_leaf_data(90, 1)
    rows = read_table(OUTPUT_DIRECTORY / "rows.csv")
    for name, (estimator, form) in build_optional_field_estimators(X, y).items():
        if name in existing_names:
            continue
        model = BetaSetClassifier(estimator, 1.5, max_kept_size=2.5, random_state=7)
        convert, table, labels, by, options = INPUT_BUILDERS[form], X, y, None, {}
        if name == "copied-rows":
            table, labels = pd.concat([X, X[:20]]), np.r_[y, y[:20]]
        elif name == "interval-options":
            labels, by = pd.Categorical(y, ["oak", "birch", "pine"], ordered=True), rows["site"]
            model.set_params(rule="interval", min_size=1, max_size=2, class_weight={"oak": 2})
            options = {
                "by": calibration["site"],
                "groups": np.arange(len(calibration)) // 2,
                "sample_weight": 1 + np.arange(len(calibration)) % 2,
                "class_shares": {"birch": 0.5, "oak": 0.3, "pine": 0.2},
            }
        if not isinstance(estimator, learners.RModel):
            model.fit(convert(table), labels)
        model.calibrate(convert(calibration), **options).save(OUTPUT_DIRECTORY / f"{name}.bsets")
        expected = {
            "sets": model.predict_frame(convert(rows), by=by)["labels"].tolist(),
            "form": form,
            "probabilities": model.predict_proba(convert(rows[:2])).round(6).tolist(),
        }
        if by is not None:
            expected["by"] = "site"
        if form == "typed":
            expected["levels"] = describe_levels(model)
        if isinstance(estimator, SuperLearner):
            by_learner = model.estimator_.learner_proba(convert(rows[:2]))
            expected["learners"] = {key: p.round(6).tolist() for key, p in by_learner.items()}
        yield name, expected


def write_cp1250_files(training, rows, rows_path):
    """Write CSV files with percentages, two-digit years, the level NA, groups and weights."""
    for table, path in ((training, "train.csv"), (rows, rows_path)):
        steps = (table["length"].abs() * 1000).round().astype(int)
        table.assign(
            site=table["site"].map({"north": "NA", "south": "łąka"}),
            cover=[f"{round(40 + 10 * width)}%" for width in table["width"]],
            planted=[f"{13 + step % 15}/03/{40 + step % 28}" for step in steps],
            plot=table.index // 2,
            weight=1 + table.index % 2,
        ).to_csv(path, index=False, sep=";", decimal=",", encoding="cp1250")
    options = "--encoding cp1250 --keep-na --years-from 1930 --groups plot --weights weight"
    return ["train.csv", *options.split()]


def write_spss_files(training, rows, rows_path):
    """Write a .sav file with value labels and declared missing values, and a CSV of its codes."""
    import pyreadstat

    def encode_columns(table):
        return table.assign(
            site=np.where(table.index % 7 == 0, 9, 1 + (table["width"] > 0.3)),
            length=table["length"].where(table.index % 5 > 0, -99),
        )

    pyreadstat.write_sav(
        encode_columns(training),
        "train.sav",
        variable_value_labels={"site": {1: "north", 2: "south", 9: "refused"}},
        missing_ranges={"site": [9], "length": [{"lo": -100, "hi": -90}]},
    )
    encode_columns(rows).to_csv(rows_path, index=False)
    return ["train.sav"]


def save_file_style_models(existing_names):
    writers = {"command-cp1250": write_cp1250_files, "command-codebooks": write_spss_files}
    for name, write_files in writers.items():
        if name in existing_names:
            continue
        model, rows = OUTPUT_DIRECTORY / f"{name}.bsets", OUTPUT_DIRECTORY / f"{name}.csv"
        X, y = make_leaf_data(240, 3)
        arguments = write_files(X.assign(species=y), make_leaf_data(20, 4)[0], rows)
        options = ["--target", "species", "--size", "1.5", "--folds", "2", "--learners", "multinom"]
        run_command("fit", *arguments, *options, "-o", model)
        yield name, {"printed": run_command("predict", model, rows).splitlines()}


def save_command_models(existing_names):
    """Save the models that store their training file's read options."""

    def make_survey(n_rows, seed):
        table, labels = make_leaf_data(n_rows, seed)
        table = add_every_column_type(table).drop(columns=["habit", "dried"]).assign(species=labels)
        return table.assign(leaf_id=[f"L{seed}-{row}" for row in range(n_rows)])

    european = {"sep": ";", "decimal": ",", "date_format": "%d/%m/%Y", "na_rep": "-"}
    commands = {
        "command": (european, "--target species --id leaf_id --by site --na - --learners lda,kknn"),
        "command-no-header": ({"header": False}, "--target 8 --id 9 --learners multinom"),
    }
    for name, (style, options) in commands.items():
        if name in existing_names:
            continue
        model, rows = OUTPUT_DIRECTORY / f"{name}.bsets", OUTPUT_DIRECTORY / f"{name}.csv"
        make_survey(240, 3).to_csv("train.csv", index=False, **style)
        make_survey(20, 4).to_csv(rows, index=False, **style)
        run_command(
            "fit", "train.csv", "--size", "1.5", "--folds", "2", "-o", model, *options.split()
        )
        yield name, {"printed": run_command("predict", model, rows).splitlines()}


def run_command(*arguments):
    command = [sys.executable, "-m", "betasets", *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def main():
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    expected_path = OUTPUT_DIRECTORY / "expected.json"
    expected = json.loads(expected_path.read_text()) if expected_path.exists() else {}
    if not expected:
        make_leaf_data(20, 2)[0].to_csv(OUTPUT_DIRECTORY / "rows.csv", index=False)
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        expected |= dict([*save_python_models(expected), *save_command_models(expected)])
        expected |= dict([*save_optional_field_models(expected), *save_file_style_models(expected)])
    expected_path.write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        main()
