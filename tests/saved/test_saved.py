import ast
import dataclasses
import datetime
import decimal
import inspect
import io
import pickle
import pkgutil
import subprocess
import sys
import warnings
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats
from sklearn import config_context, ensemble, neighbors
from sklearn.base import BaseEstimator, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process import GaussianProcessClassifier, kernels
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    RandomizedSearchCV,
    RepeatedKFold,
    ShuffleSplit,
    StratifiedKFold,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    SplineTransformer,
    StandardScaler,
)
from sklearn.svm import SVC

import betasets
from betasets import BetaSetClassifier, Loss, SuperLearner, learners, load
from betasets.ensemble.linear import LinearMinimizer
from betasets.ensemble.links import compressed_logit
from betasets.errors import BetasetsWarning, NotCalibratedError
from betasets.evaluation import coverage_scorer
from betasets.io import ModelFileError, TrainingRowsWarning, read_manifest
from betasets.learners.libraries import LIBRARIES
from betasets.learners.r.adapters import ADAPTERS
from betasets.learners.strong.library import DataShape, select_strong_members
from betasets.saved import archive, codec, r_format, registry

from .model_files import (
    CALIBRATION,
    CODES,
    NEW,
    RNG,
    TRAIN,
    X,
    Y,
    decode_untrusted,
    edit_json,
    fit_model,
    read_members,
    rewrite_member,
    run_r,
)

pytestmark = [
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.filterwarnings("error:.*(is not saved|no reproducible scores)"),
]

FRAME = pd.DataFrame(X, columns=["a", "b", "c"]).assign(
    site=RNG.choice(["north", "south"], 360),
    soil=pd.Categorical(RNG.choice([3, 1, 2], 360)),
    seen=pd.Timestamp("2024-01-01", tz="Europe/Paris") + pd.to_timedelta(CODES * 9, "D"),
    hairy=RNG.random(360) < 0.5,
    veins=pd.array(np.where(RNG.random(360) < 0.1, None, CODES + 3), dtype="Int64"),
)
R_LDA = "function(x, y) MASS::lda(x, y)", "function(model, x) predict(model, x)$posterior"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.bsets"


def check_round_trip(model, path, X=X, trust=False, **options):
    """Save and load `model`, assert that its scores and sets are identical, and return it."""
    model.save(path)
    loaded = load(path, trust=trust)
    np.testing.assert_array_equal(loaded.score_rows(X[NEW]).scores, model.score_rows(X[NEW]).scores)
    pd.testing.assert_frame_equal(
        loaded.predict_frame(X[NEW], **options), model.predict_frame(X[NEW], **options)
    )
    assert loaded.classes_.dtype == model.classes_.dtype
    for name, content in read_members(path).items():
        if name == "foreign.skops":
            content = read_members(io.BytesIO(content))["schema.json"]
        assert b"betasets." not in content, name
    return loaded


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"min_size": 1, "max_size": 2},
        {"rule": "top"},
        {"rule": "cost", "cost": 0.2},
        {"rule": "coverage"},
        {"rule": "class_coverage", "coverage": 0.8},
    ],
    ids=str,
)
def test_rules_round_trip_with_tied_scores(path, options):
    check_round_trip(fit_model(neighbors.KNeighborsClassifier(3), **options), path)


def test_loaded_model_supports_subgroups_overlap_check_and_clone(path):
    sites = FRAME["site"].to_numpy()
    model = fit_model(GaussianNB())
    model.calibrate(
        X[CALIBRATION],
        by=sites[CALIBRATION],
        sample_weight=CODES[CALIBRATION] + 1,
        groups=np.arange(120) // 2,
    )
    loaded = check_round_trip(model, path, by=sites[NEW], size=2.2)
    np.testing.assert_array_equal(loaded.calibrator_.groups_, model.calibrator_.groups_)
    with pytest.raises(ValueError, match="training sample"):
        loaded.calibrate(X[TRAIN])
    assert clone(loaded).fit(X[CALIBRATION], Y[CALIBRATION]).calibrate(X[NEW]).expected_size_ == 1.5


def test_uncalibrated_model_loads_uncalibrated(path):
    BetaSetClassifier(GaussianNB()).fit(X, Y).save(path)
    with pytest.raises(NotCalibratedError):
        load(path).predict_set(X)


@pytest.mark.parametrize("name", [adapter.__name__ for adapter in ADAPTERS.values()])
def test_builtin_adapters_need_no_trust_and_declare_rows(path, name):
    table = FRAME.drop(columns=["seen", "veins"])
    model = fit_model(getattr(learners, name)(), table)
    check_round_trip(model, path, table)
    # The values themselves, or standardised as some adapters pass them on.
    column = X[TRAIN, 0]
    stored = model.estimator_.model_
    numbers = np.concatenate(
        [np.frombuffer(stored, float, (len(stored) - start) // 8, start) for start in range(8)]
    )
    numbers = np.sort(numbers[np.abs(numbers) < 100])
    found_fraction = max(
        np.mean(
            np.searchsorted(numbers, variant + 1e-12) > np.searchsorted(numbers, variant - 1e-12)
        )
        for variant in (column, (column - column.mean()) / column.std(ddof=1))
    )
    assert read_manifest(path)["holds_training_rows"] == ([name] if found_fraction > 0.2 else [])


@pytest.mark.parametrize("library", list(LIBRARIES))
def test_named_library_reproduces_sets_in_new_process(path, library):
    model = fit_model(SuperLearner(library, cv=2, strict=True, n_jobs=1), FRAME)
    with pytest.warns(TrainingRowsWarning):
        loaded = check_round_trip(model, path, FRAME)
    # Nothing of scikit-learn's is stored, so its upgrades cannot break the file.
    assert codec.SKOPS_MEMBER not in read_members(path)
    assert read_manifest(path)["ensemble"]["left_out"] == model.estimator_.left_out_
    pd.testing.assert_series_equal(loaded.estimator_.weights_, model.estimator_.weights_)
    assert read_manifest(path)["ensemble"]["weights"] == model.estimator_.weights_.to_dict()
    assert str(loaded.summary()) == str(model.summary())
    code = (
        "import sys, pickle, betasets; rows, sets = pickle.load(sys.stdin.buffer);"
        "assert (betasets.load(sys.argv[1]).predict_set(rows) == sets).all()"
    )
    expected = pickle.dumps((FRAME[NEW], model.predict_set(FRAME[NEW])))
    subprocess.run([sys.executable, "-c", code, path], input=expected, check=True)


def test_rlearner_needs_trust_and_embeds_script(path, tmp_path):
    script = tmp_path / "learner.R"
    script.write_text("r_fit <- {}\nr_predict <- {}".format(*R_LDA))
    model = fit_model(learners.RLearner(script))
    script.unlink()
    check_round_trip(model, path, trust=True)
    # The manifest's claim is ignored.
    edit_json(path, "manifest.json", lambda manifest: manifest.update(needs_trust=[]))
    with pytest.raises(ModelFileError, match=r"RLearner.*trust=True"):
        load(path)


def test_rmodel_needs_trust_and_is_stored_once_without_directory(path, tmp_path):
    FRAME.assign(y=Y)[TRAIN].to_csv(tmp_path / "rows.csv")
    code = "saveRDS(MASS::lda(y ~ a + b + site, read.csv('rows.csv')), 'lda.rds')"
    run_r(code, tmp_path)
    model = BetaSetClassifier(learners.RModel(tmp_path / "lda.rds", R_LDA[1])).calibrate(
        FRAME[CALIBRATION]
    )
    (tmp_path / "lda.rds").unlink()
    check_round_trip(model, path, FRAME, trust=True)
    assert tmp_path.name.encode() not in b"".join(read_members(path).values())
    assert sum(name.endswith(".bin") for name in read_members(path)) == 1
    with pytest.raises(ModelFileError, match="trust=True"):
        load(path)


THIRD_PARTY = [
    ensemble.RandomForestClassifier(5),
    ensemble.HistGradientBoostingClassifier(max_iter=3),
    ensemble.GradientBoostingClassifier(n_estimators=3),
    ensemble.StackingClassifier([("nb", GaussianNB())], cv=2),
    ensemble.VotingClassifier([("nb", GaussianNB()), ("adapter", learners.LDA())], voting="soft"),
    neighbors.KNeighborsClassifier(algorithm="ball_tree", p=1),
    MLPClassifier([4], max_iter=5),
    CalibratedClassifierCV(SVC(), cv=2),
    CalibratedClassifierCV(GaussianNB(), cv=2, method="isotonic"),
    make_pipeline(SimpleImputer(), SelectKBest(k=2), FunctionTransformer(np.tanh), GaussianNB()),
    GridSearchCV(LogisticRegression(), {"C": [0.1, 1]}, cv=StratifiedKFold(2)),
    GridSearchCV(LogisticRegression(), {"C": [0.1, 1]}, cv=2, scoring="neg_log_loss"),
    GridSearchCV(
        make_pipeline(StandardScaler(), learners.Encoded(GaussianNB())),
        {"encoded": [learners.Encoded(GaussianNB()), learners.LDA()]},
        scoring=coverage_scorer(1.5),
        cv=2,
    ),
    make_pipeline(StandardScaler(), SuperLearner([GaussianNB(), LinearMinimizer()], "squared", 2)),
    LinearMinimizer(),
    GaussianProcessClassifier(2 * kernels.Matern() + kernels.WhiteKernel(), optimizer=None),
    make_pipeline(SplineTransformer(extrapolation="periodic"), LogisticRegression()),
    GridSearchCV(GaussianNB(), {}, scoring="f1_macro", cv=ShuffleSplit(2)),
    GridSearchCV(GaussianNB(), {}, scoring="roc_auc_ovr", cv=RepeatedKFold(n_repeats=1)),
    RandomizedSearchCV(LogisticRegression(), {"C": stats.loguniform(0.1, 9)}, n_iter=2, cv=2),
    neighbors.KNeighborsClassifier(metric="chebyshev"),
    neighbors.KNeighborsClassifier(metric="mahalanobis", metric_params={"V": np.eye(3)}),
    neighbors.KNeighborsClassifier(p=3),
]


@pytest.mark.parametrize("estimator", THIRD_PARTY, ids=lambda item: type(item).__name__)
def test_sklearn_estimators_need_no_trust(path, estimator):
    model = fit_model(estimator, random_state=np.random.RandomState(0))
    check_round_trip(model, path)


@pytest.mark.parametrize(
    "search",
    [
        GridSearchCV(neighbors.KNeighborsClassifier(), {"n_neighbors": range(1, 9, 3)}, cv=2),
        RandomizedSearchCV(LogisticRegression(), [{"max_iter": range(50, 99)}], n_iter=2, cv=2),
    ],
    ids=["grid", "distributions"],
)
def test_search_with_range_needs_no_trust(path, search):
    loaded = check_round_trip(fit_model(search), path)
    assert read_manifest(path)["needs_trust"] == []
    assert repr(loaded.estimator) == repr(search)


def test_categorical_boosting_and_metadata_requests_need_no_trust(path):
    table = FRAME[["a", "soil"]]
    check_round_trip(
        fit_model(ensemble.HistGradientBoostingClassifier(max_iter=3), table), path, table
    )
    with config_context(enable_metadata_routing=True):
        loaded = check_round_trip(
            fit_model(LogisticRegression().set_fit_request(sample_weight="w")), path
        )
        assert loaded.estimator.get_metadata_routing().consumes("fit", ["w"]) == {"w"}


def test_manifest_stores_class_parameters_as_json(path):
    weights, order = {"oak": 2, "pine": 1, "yew": np.float64(0.5)}, ("yew", "oak", "pine")
    model = fit_model(GaussianNB(), rule="interval", class_weight=weights, class_order=order)
    model.save(path)
    manifest = read_manifest(path)
    assert manifest["rule"]["class_weight"] == weights
    assert manifest["rule"]["class_order"] == list(order)
    assert manifest["class_shares"] is None
    class_shares = {"oak": 0.5, "pine": 0.25, "yew": 0.25}
    check_round_trip(model.calibrate(X[CALIBRATION], class_shares=class_shares), path)
    assert read_manifest(path)["class_shares"] == pytest.approx(class_shares)


@pytest.mark.parametrize(
    "learner",
    [
        learners.RandomForest(ntree=5),
        learners.Ranger(num_trees=5),
        learners.Multinom(),
        learners.Glmnet(),
        learners.Polyclass(),
        learners.LDA(),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_r_model_has_no_per_row_vectors(learner):
    _, model = r_format.parse_rds(learner.fit(X[:239], Y[:239]).model_)
    assert [node for node in model.iter_nodes() if len(node) and len(node) % 239 == 0] == []


@pytest.mark.parametrize("name", select_strong_members(DataShape(600, 3, 3)).members)
def test_strong_member_declares_training_rows(name):
    member = select_strong_members(DataShape(600, 3, 3)).members[name].fit(X[:239], Y[:239])
    encoder = codec.Encoder(member)
    scalers = [part["object"][1] for part in encoder._parts if part["object"][0] == "Scaler"]
    # Ranks come from each column's sorted values, which are not rows.
    arrays = [
        np.load(io.BytesIO(content))
        for file, content in encoder.members.items()
        if file.endswith(".npy") and f"'{file}'" not in str(scalers)
    ]
    n_numbers = sum(array.size for array in arrays if array.ndim > 1 and array.dtype.kind == "f")
    assert bool(encoder.classes_with_rows) == (n_numbers >= X[:239].size)


def test_pandas_index_column_selector_round_trips(path):
    columns = make_column_transformer(
        (StandardScaler(), FRAME.columns[:2]),
        (StandardScaler(), make_column_selector("^c$", dtype_include=np.number)),
        (OneHotEncoder(), ["site", "soil"]),
    )
    pipeline = make_pipeline(columns, LogisticRegression()).set_output(transform="default")
    check_round_trip(fit_model(pipeline, FRAME), path, FRAME)


def test_sparse_and_text_inputs_round_trip(path):
    matrix = sparse.csr_array(np.where(X > 0, X, 0))
    check_round_trip(fit_model(LogisticRegression(), matrix), path, matrix)
    texts = [f"{label} leaf number{row}" for row, label in enumerate(Y)]
    check_round_trip(
        fit_model(make_pipeline(TfidfVectorizer(), LogisticRegression()), texts), path, texts
    )


def test_frozen_estimator_is_stored_once(path):
    forest = ensemble.RandomForestClassifier(5).fit(X[TRAIN], Y[TRAIN])
    loaded = check_round_trip(
        BetaSetClassifier(FrozenEstimator(forest)).calibrate(X[CALIBRATION]), path
    )
    assert loaded.estimator is loaded.estimator_
    frozen_adapter = FrozenEstimator(learners.LDA().fit(X[TRAIN], Y[TRAIN]))
    check_round_trip(BetaSetClassifier(frozen_adapter).calibrate(X[CALIBRATION]), path)


@pytest.mark.parametrize(
    "labels",
    [
        [10, 2, 33],
        [0.5, 1.5, 2.5],
        [True, False, True],
        ["007", "=1+1", "<saved part 0>"],
        [b"a", b"b", b"c"],
        [("a", 1), ("a", 2), ("b", 1)],
        [datetime.date(2024, 1, day) for day in (1, 2, 3)],
        list(pd.date_range("2024", periods=3)),
        list(pd.date_range("2024", periods=3, tz="Europe/Paris")),
        list(pd.period_range("2024-01", periods=3, freq="M")),
        list(pd.interval_range(0, 3)),
        [decimal.Decimal(text) for text in ("1.10", "2", "3")],
    ],
    ids=lambda labels: type(labels[0]).__name__,
)
def test_label_types_round_trip(path, labels):
    model = fit_model(GaussianNB(), y=[labels[code] for code in CODES])
    assert check_round_trip(model, path).classes_.tolist() == model.classes_.tolist()


def compute_squared_hinge(x):
    return np.maximum(1 - x, 0) ** 2


def test_custom_loss_needs_trust_and_lambda_is_rejected(path):
    def fit_with_loss(phi):
        return fit_model(SuperLearner([learners.LDA()], Loss(phi, compressed_logit), cv=2))

    check_round_trip(fit_with_loss(compute_squared_hinge), path, trust=True)
    with pytest.raises(ModelFileError, match=r"squared_hinge.*trust=True"):
        load(path)
    before = path.read_bytes()
    with pytest.raises(ModelFileError, match=r"<lambda>.*top level"):
        fit_with_loss(lambda x: (1 - x) ** 2).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_save_rejects_unfitted_or_other_estimator(path):
    for value in (BetaSetClassifier(), GaussianNB().fit(X, Y)):
        with pytest.raises(ModelFileError, match="expected a fitted BetaSetClassifier"):
            betasets.io.save(value, path)


def test_load_rejects_changed_scores_unless_allowed(path, monkeypatch):
    fit_model(LinearDiscriminantAnalysis()).save(path)
    edit_json(path, "manifest.json", lambda m: m["versions"].update({"scikit-learn": "0.9"}))
    original = LinearDiscriminantAnalysis.predict_proba
    monkeypatch.setattr(
        LinearDiscriminantAnalysis, "predict_proba", lambda *a: original(*a) + 1e-12
    )
    load(path)
    monkeypatch.setattr(
        LinearDiscriminantAnalysis, "predict_proba", lambda *a: original(*a) ** 1.01
    )
    with pytest.raises(ModelFileError, match=r"scores differ.*scikit-learn 0\.9 \(now "):
        load(path)
    with pytest.warns(BetasetsWarning, match="Calibrate it again"):
        assert load(path, allow_changed=True).predict_set(X).shape == (360, 3)


def test_save_warns_without_probe(path):
    # Neither column's mean is one of its codes.
    codes = np.column_stack([np.arange(360) % 2 * 1000, np.arange(360) // 7 * 1000 % 4000])
    model = BetaSetClassifier(make_pipeline(OneHotEncoder(), LogisticRegression()), rule="top")
    with pytest.warns(BetasetsWarning, match="no reproducible scores"):
        model.fit(codes, Y).save(path)
    assert load(path).predict_set(codes).sum() == 720


def test_file_contains_no_training_values(path):
    table = FRAME[["a", "b"]].assign(patient=[f"name-{row}" for row in range(360)])
    with warnings.catch_warnings(action="error", category=TrainingRowsWarning):
        fit_model(learners.Encoded(LinearDiscriminantAnalysis()), table).save(path)
    content = b"".join(read_members(path).values())
    assert b"name-" not in content
    assert not any(value.tobytes() in content for value in X[:240, 0])


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-200]), "truncated"),
        (lambda path: path.write_bytes(b""), "not a betasets model"),
        (lambda path: path.write_bytes(pickle.dumps(GaussianNB())), "not a betasets model"),
        (lambda path: FRAME[["a"]].to_excel(path, engine="openpyxl"), "not a betasets model"),
        (
            lambda path: edit_json(
                path, "manifest.json", lambda m: m.update(format=archive.FORMAT + 1)
            ),
            "upgrade",
        ),
        (lambda path: rewrite_member(path, "objects.json", lambda c: c[:99]), "cannot be rebuilt"),
        (
            lambda path: rewrite_member(
                path, "objects.json", lambda c: c.replace(b"Tail", b"Unknown")
            ),
            "Unknown",
        ),
        (
            lambda path: rewrite_member(path, "arrays/0.npy", lambda c: pickle.dumps(1)),
            "cannot be rebuilt",
        ),
    ],
)
def test_load_rejects_corrupt_foreign_or_newer_file(path, corrupt, message):
    fit_model(GaussianNB()).save(path)
    corrupt(path)
    with pytest.raises(ModelFileError, match=message):
        load(path)


def test_bit_flip_is_rejected_or_harmless(path):
    model = fit_model(LinearMinimizer())
    model.save(path)
    content, expected, n_rejected = path.read_bytes(), model.predict_set(X), 0
    for index in range(0, len(content), len(content) // 100):
        path.write_bytes(content[:index] + bytes([content[index] ^ 4]) + content[index + 1 :])
        try:
            np.testing.assert_array_equal(load(path).predict_set(X), expected)
        except ModelFileError:
            n_rejected += 1
    assert n_rejected > 50


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_JSON_BYTES"])
def test_oversized_archive_is_rejected_before_reading(path, monkeypatch, limit):
    fit_model(GaussianNB()).save(path)
    monkeypatch.setattr(archive, limit, 1000)
    monkeypatch.delattr(archive.Archive, "read_member")
    with pytest.raises(ModelFileError, match="the limit is"):
        load(path)


def find_assigned_attributes(cls):
    """Return the public attributes that a class and its bases assign to `self`."""
    names = (
        {field.name for field in dataclasses.fields(cls)}
        if dataclasses.is_dataclass(cls)
        else set()
    )
    # A generated constructor has no source, and calls no other.
    has_own_constructor = (
        inspect.isfunction(cls.__init__) and inspect.getfile(cls.__init__) == "<string>"
    )
    for base in (base for base in cls.__mro__ if base.__module__.startswith("betasets")):
        for method in ast.parse(inspect.getsource(base)).body[0].body:
            if getattr(method, "name", None) == "__init__":
                if has_own_constructor:
                    continue
                has_own_constructor = True
            names |= {
                node.attr
                for node in ast.walk(method)
                if isinstance(node, ast.Attribute)
                and isinstance(node.ctx, ast.Store)
                and getattr(node.value, "id", None) == "self"
            }
    return {name for name in names if not name.startswith("_")}


@pytest.mark.parametrize("entry", registry.ENTRIES.values(), ids=lambda entry: entry.name)
def test_registry_stores_every_attribute(entry):
    assert find_assigned_attributes(entry.cls) - set(entry.fields) == set()


def test_registry_covers_every_estimator():
    for package in ("betasets.learners", "betasets.ensemble"):
        for module in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
            import_module(module.name)
    own_classes, stack = set(), [BaseEstimator]
    while stack:
        stack += (children := stack.pop().__subclasses__())
        own_classes |= {cls for cls in children if cls.__module__.startswith("betasets.")}
    leaf_classes = {cls for cls in own_classes if not own_classes & set(cls.__subclasses__())}
    assert leaf_classes - {entry.cls for entry in registry.ENTRIES.values()} == set()


BUILTIN_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.binary()
    | st.dates()
    | st.timedeltas()
    | st.decimals()
    | st.uuids(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.text() | st.integers(), inner, max_size=3)
    ),
    max_leaves=8,
)


@settings(max_examples=25)
@given(BUILTIN_VALUES)
def test_builtin_values_round_trip(tmp_path_factory, value):
    path = tmp_path_factory.getbasetemp() / "plain.zip"
    archive.write_archive(path, {}, codec.Encoder(value).members)
    assert repr(decode_untrusted(path)) == repr(value)
