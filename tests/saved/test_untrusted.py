"""Edited model files. Every payload only creates an empty file in the test's directory."""

import copy
import io
import json
import re
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn import ensemble
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from betasets import learners, load, read_table
from betasets.io import ModelFileError, read_manifest
from betasets.saved import archive, codec, persistence, r_format, sklearn_allowlist
from betasets.saved.checks import UnsafeError

from .model_files import (
    TRAIN,
    X,
    Y,
    decode_untrusted,
    edit_json,
    fit_model,
    get_fitted_fields,
    read_members,
    rewrite_member,
    run_r,
    write_members,
)

pytestmark = pytest.mark.filterwarnings("ignore")

TEST_DIRECTORY = Path(__file__).parent
ADAPTERS_MODEL = TEST_DIRECTORY / "formats" / "1" / "ready.bsets"
KKNN_BYTES = read_members(ADAPTERS_MODEL)["bytes/19.bin"]
BARE_CLOSURE, BARE_PROMISE = struct.pack("<3i", 1027, 253, 254), struct.pack("<3i", 1029, 253, 252)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.bsets"


def edit_in_r(path, code):
    """Run `code` on the file's one R model, as `m`."""
    (name,) = (name for name in read_members(path) if name.endswith(".bin"))
    (model_file := path.with_name("m.bin")).write_bytes(read_members(path)[name])
    code = f"m <- readRDS('m.bin'); {code}; writeBin(serialize(m, NULL, xdr = FALSE), 'm.bin')"
    run_r(code, path.parent)
    rewrite_member(path, name, lambda _: model_file.read_bytes())


def list_r_learners(model):
    return [item for item in model.estimator_.learners_.values() if hasattr(item, "model_")]


def get_rejection_message(value, path):
    """Return the error from loading `value` without trust. It may be invalid, so it is not run."""
    encoder = codec.Encoder(value)
    archive.write_archive(path, {}, encoder.members)
    with pytest.raises(ModelFileError) as error:
        decode_untrusted(path)
    assert encoder.trust_reasons
    assert "trust=True" in str(error.value)
    return str(error.value)


@pytest.mark.parametrize("version", [1, archive.FORMAT])
def test_injected_r_code_never_runs(path, tmp_path, version):
    if version == 1:
        shutil.copy(ADAPTERS_MODEL, path)
    else:
        load(ADAPTERS_MODEL).save(path)
    members, rows = read_members(path), read_table(ADAPTERS_MODEL.with_name("rows.csv"))
    models = [name for name in members if name.endswith(".bin")]
    for name in models:
        (tmp_path / f"model-{Path(name).name}").write_bytes(members[name])
    run_r(f"source('{TEST_DIRECTORY / 'edit_models.R'}')", tmp_path)
    edited_files, clean_learners = (
        sorted(tmp_path.glob("*-model-*.bin")),
        list_r_learners(load(path)),
    )
    assert len(edited_files) == 15 * len(clean_learners) == 120
    for edit in edited_files:
        payload_name, _, name = edit.name.split("-")
        content = edit.read_bytes()
        if payload_name == "promise":
            assert BARE_CLOSURE in content
            content = content.replace(BARE_CLOSURE, BARE_PROMISE)
        write_members(path, members | {f"bytes/{name}": content})
        try:
            model = load(path, allow_changed=True)
        except ModelFileError:
            continue
        # Format 1's calls and training rows are removed, with any payload in them.
        assert version == 1, edit.name
        assert [item.model_ for item in list_r_learners(model)] == [
            item.model_ for item in clean_learners
        ]
        learner = list_r_learners(model)[models.index(f"bytes/{name}")]
        learner.predict_proba(rows)
        learner.save_rds(tmp_path / "export.rds")
        learner.fit(X, Y)
    assert not (tmp_path / "marker").exists()


def test_injected_promise_runs_with_trust(path, tmp_path):
    fit_model(learners.LDA()).save(path)
    create_marker = f"file.create('{tmp_path / 'marker'}')"
    edit_in_r(path, f"m <- new.env(); delayedAssign('terms', {create_marker}, assign.env = m)")
    with pytest.raises(ModelFileError, match=r"not data.*trust=True"):
        load(path, allow_changed=True)
    assert not (tmp_path / "marker").exists()
    load(path, trust=True, allow_changed=True)
    assert (tmp_path / "marker").exists()


def test_load_strips_r_classes_code_and_packages(path, tmp_path):
    model = fit_model(learners.LDA())
    model.save(path)
    edit_in_r(path, "class(m$scaling) <- structure('dgCMatrix', package = 'Matrix')")
    code = f"file.create('{tmp_path / 'marker'}'); r_fit <- r_predict <- function(...) 0"
    injected = {
        "code_": {"dict": [["r_fit"], [code]]},
        "r_versions_": {"dict": [["MASS", "splines"], ["1", "1"]]},
    }
    edit_json(
        path, "objects.json", lambda document: get_fitted_fields(document, "LDA").update(injected)
    )
    loaded = load(path)
    np.testing.assert_array_equal(loaded.predict_set(X), model.predict_set(X))
    assert b"dgCMatrix" not in loaded.estimator_.model_
    assert (loaded.estimator_.code_, loaded.estimator_.r_versions_) == (None, {"MASS": "1"})
    loaded.estimator_.save_rds(tmp_path / "export.rds")
    loaded.estimator_.fit(X, Y)
    assert not (tmp_path / "marker").exists()


def test_manifest_r_packages_load_only_with_trust():
    manifest = {"r_versions": {"splines": "0.1", "MASS": "0.1"}}
    assert "MASS" in persistence._describe_version_changes(manifest, trust=False)
    assert "splines" not in persistence._describe_version_changes(manifest, trust=False)
    assert "splines" in persistence._describe_version_changes(manifest, trust=True)


@pytest.mark.parametrize(
    "value",
    [
        learners.Multinom(params={"na.action": "file.create"}),
        learners.Multinom(params={"contr": {"x": [Path("file.create")]}}),
        GridSearchCV(learners.Multinom(), {"params__na.action": ["file.create"]}),
        GridSearchCV(learners.Multinom(), [{"params": [None, {"na.action": "file.create"}]}]),
    ],
)
def test_r_function_name_in_params_needs_trust(path, value):
    assert re.search(r"R could evaluate \S+ as code", get_rejection_message(value, path))


@pytest.mark.parametrize("argument", ["kernel", "contrasts"])
def test_kknn_rejects_function_names_in_arguments(path, argument):
    fit_model(learners.KKNN()).save(path)
    edit_in_r(path, f"m$arguments${argument} <- 'identity'")
    with pytest.raises(ModelFileError, match=r"should be one of|contrasts must be among"):
        load(path)


@pytest.mark.parametrize(
    "learner",
    [
        learners.RandomForest(ntree=9, params={"maxnodes": 3, "localImp": True, "proximity": True}),
        learners.RandomForest(ntree=9, nodesize=1000),
        learners.Ranger(num_trees=9, params={"splitrule": "extratrees", "node.stats": True}),
        learners.SVM(kernel="linear", params={"type": "nu-classification", "cross": 2}),
        learners.Glmnet(params={"type.multinomial": "grouped"}),
        learners.Multinom(params={"Hess": True, "model": True}),
        learners.KKNN(params={"contrasts": ["contr.dummy", "contr.ordinal"]}),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_unusual_adapter_parameters_need_no_trust(path, learner):
    model = fit_model(learner)
    model.save(path)
    assert read_manifest(path)["needs_trust"] == []
    np.testing.assert_array_equal(load(path).predict_proba(X), model.predict_proba(X))


OUT_OF_BOUNDS_EDITS = {
    "RandomForest": [
        "m$forest$treemap[1, 1, 2] <- 1L",
        "m$forest$treemap[1, 2, 2] <- m$forest$ndbigtree[2] + 1L",
        "m$forest$bestvar[1, 1] <- 4L",
        "m$forest$nodepred[m$forest$nodestatus == -1] <- 4L",
        "m$forest$ndbigtree[1] <- m$forest$nrnodes + 1L",
        "m$forest$ntree <- 6",
        "m$forest$ncat[1] <- 2L",
        "m$forest$cutoff <- 1",
    ],
    "Ranger": [
        "m$forest$child.nodeIDs[[2]][[1]][1] <- 999",
        "m$forest$child.nodeIDs[[2]][[2]][1] <- 0.5",
        "m$forest$split.varIDs[[1]][1] <- 3",
        "m$forest$split.values[[1]] <- 1",
        "m$forest$terminal.class.counts[[1]][[2]] <- 1:4 / 10",
        "m$forest$is.ordered <- TRUE",
        "m$num.trees <- 6",
    ],
    "SVM": [
        "m$nSV[1] <- m$nSV[1] + 1L",
        "m$coefs <- m$coefs[-1, ]",
        "m$SV <- m$SV[-1, ]",
        "m$probA <- 1",
        "m$nclasses <- 4L",
        "m$kernel <- 4",
    ],
}


@pytest.mark.parametrize("name", OUT_OF_BOUNDS_EDITS)
def test_out_of_bounds_r_model_is_rejected(path, tmp_path, name):
    options = {"RandomForest": {"ntree": 5}, "Ranger": {"num_trees": 5}}.get(name, {})
    learner = getattr(learners, name)(**options, random_state=0).fit(X[TRAIN], Y[TRAIN])
    (tmp_path / "m.bin").write_bytes(learner.model_)
    script = (
        f"m <- readRDS('m.bin'); {edit}; writeBin(serialize(m, NULL, xdr = FALSE), '{index}.bin')"
        for index, edit in enumerate(OUT_OF_BOUNDS_EDITS[name])
    )
    run_r(";".join(script), tmp_path)
    for index in range(len(OUT_OF_BOUNDS_EDITS[name])):
        learner.model_ = (tmp_path / f"{index}.bin").read_bytes()
        get_rejection_message(learner, path)


def test_serialize_rds_round_trips_in_r(tmp_path):
    values = """list(
      1:5, 5:1 + 0, as.numeric(3:9), as.character(1:3), sort(c(2, 1, 3)), NULL, list(), character(),
      c(a = NA, b = TRUE), c(NA, NaN, -Inf), NA_integer_, c("\\u00e9", NA, "NA", ""),
      iconv("\\u00e9", "UTF-8", "latin1"), matrix(1:4, 2, dimnames = list(NULL, 1:2)),
      data.frame(f = factor(c("a", NA)), d = as.Date("2024-01-01")), table(c(1, 1, 2)))"""
    (tmp_path / "values.R").write_text(values)
    setup = "x <- source('values.R')$value;"
    run_r(
        setup + "for (v in 2:3) writeBin(serialize(x, NULL, FALSE, FALSE, v), paste(v))", tmp_path
    )
    assert b"deferred_string" in (tmp_path / "3").read_bytes()
    for file in (tmp_path / "2", tmp_path / "3"):
        file.write_bytes(r_format.serialize_rds(*r_format.parse_rds(file.read_bytes())))
    run_r(setup + "stopifnot(identical(x, readRDS('2')), identical(x, readRDS('3')))", tmp_path)


HEADER = b"B\n" + struct.pack("<3i", 2, 0, 0)


def test_invalid_dimensions_and_unknown_altrep_are_rejected():
    numbers = r_format.Node.from_array(np.arange(4))
    for shape in ([5, 1], [-2, -2]):
        numbers.attributes = {"dim": r_format.Node.from_array(np.array(shape))}
        with pytest.raises(UnsafeError, match="do not match its length"):
            r_format.serialize_rds(HEADER, numbers)
    unknown_altrep = read_members(ADAPTERS_MODEL)["bytes/9.bin"].replace(
        b"compact_intseq", b"someone_elses_"
    )
    with pytest.raises(UnsafeError, match="unsupported or oversized ALTREP"):
        r_format.parse_rds(unknown_altrep)


@settings(max_examples=200, derandomize=True)
@given(st.integers(min_value=0, max_value=2000), st.integers(0, 255))
def test_mutated_rds_is_rejected_or_data_only(index, byte):
    content = bytearray(KKNN_BYTES)
    content[index % len(content)] = byte
    try:
        written = r_format.serialize_rds(*r_format.parse_rds(bytes(content)))
    except UnsafeError:
        return
    header, model = r_format.parse_rds(written)
    assert {node.r_type for node in model.iter_nodes()} <= {10, 13, 14, 16, 19, 254}
    assert r_format.serialize_rds(header, model) == written


def corrupt_tree(tree, field, value):
    state = tree.__getstate__()
    state["nodes"] = state["nodes"].copy()
    state["nodes"][field][0] = value
    tree.__setstate__(state)


def corrupt_neighbor_tree(model, index, transform):
    state = list(model._tree.__getstate__())
    state[index] = transform(state[index])
    model._tree.__setstate__(tuple(state))


TREE = DecisionTreeClassifier()
BOOSTING = ensemble.GradientBoostingClassifier(n_estimators=2)
HISTOGRAM_BOOSTING = ensemble.HistGradientBoostingClassifier(max_iter=2)
NEIGHBORS = KNeighborsClassifier(algorithm="ball_tree")
STACK = ensemble.StackingClassifier([("nb", GaussianNB())], cv=2)
SEARCH = GridSearchCV(make_pipeline(GaussianNB()), {}, cv=2, scoring="f1_macro")


@pytest.mark.parametrize(
    ("estimator", "corrupt", "reason"),
    [
        (
            TREE,
            lambda model: corrupt_tree(model.tree_, "left_child", 0),
            "child index is out of range",
        ),
        (
            TREE,
            lambda model: corrupt_tree(model.tree_, "right_child", 999),
            "child index is out of range",
        ),
        (
            TREE,
            lambda model: corrupt_tree(model.tree_, "feature", 3),
            "feature index is out of range",
        ),
        (
            TREE,
            lambda model: vars(model).update(n_features_in_=1),
            "n_features_in_ is inconsistent",
        ),
        (
            BOOSTING,
            lambda model: corrupt_tree(model.estimators_[1, 2].tree_, "feature", -1),
            "feature",
        ),
        (
            BOOSTING,
            lambda model: vars(model).update(estimators_=model.estimators_.T),
            "match the classes",
        ),
        (
            HISTOGRAM_BOOSTING,
            lambda model: model._predictors[1][0].nodes["left"].put(0, 999),
            "child index is out of range",
        ),
        (
            HISTOGRAM_BOOSTING,
            lambda model: model._predictors[1][0].nodes["is_categorical"].put(0, 1),
            "levels",
        ),
        (
            NEIGHBORS,
            lambda model: corrupt_neighbor_tree(model, 1, lambda order: order + 1),
            "outside",
        ),
        (
            NEIGHBORS,
            lambda model: corrupt_neighbor_tree(model, 2, lambda nodes: nodes[:1].copy()),
            "outside",
        ),
        (NEIGHBORS, lambda model: model._y.put(0, 3), "class index is out of range"),
        (STACK, lambda model: vars(model).update(stack_method_=["save"]), "stack_method_"),
        (
            SEARCH,
            lambda model: vars(model.scorer_).update(_response_method="save"),
            "response_method",
        ),
        (SEARCH, lambda model: vars(model).update(param_grid={"memory": ["cache"]}), "memory"),
        (
            TREE,
            lambda model: vars(model).update(estimator_params=("params",)),
            "estimator_params is not allowed",
        ),
    ],
)
def test_invalid_sklearn_model_is_rejected(path, estimator, corrupt, reason):
    model = copy.deepcopy(estimator).fit(X[TRAIN], Y[TRAIN])
    assert not codec.Encoder(model).trust_reasons
    corrupt(model)
    assert reason in get_rejection_message(model, path)


def test_pipeline_memory_is_cleared_without_trust(path, tmp_path):
    fit_model(make_pipeline(StandardScaler(), GaussianNB(), memory=str(tmp_path))).save(path)
    assert load(path).estimator.memory is None
    assert load(path, trust=True).estimator.memory == str(tmp_path)


@pytest.mark.parametrize(
    ("name", "loader"),
    [
        ("sklearn.metrics._scorer.make_scorer", "FunctionNode"),
        ("sklearn.metrics._scorer._Scorer", "TypeNode"),
        ("sklearn.metrics._scorer._Scorer", "ConstructorFromReduceNode"),
        ("sklearn.tree._tree.Tree", "FunctionNode"),
        ("sklearn.datasets._openml.fetch_openml", "FunctionNode"),
        ("sklearn.metrics.pairwise.effective_n_jobs", "FunctionNode"),
        ("sklearn.utils._mocking.CheckingClassifier", "ObjectNode"),
        ("scipy.stats._continuous_distns.norm_gen", "ObjectNode"),
        ("builtins.print", "TypeNode"),
    ],
)
def test_allowlist_rejects_name_with_loader(name, loader):
    assert not sklearn_allowlist.is_allowed(name, loader)


def test_allowed_name_is_rejected_as_constructor(path):
    def add_constructor_node(content):
        members = read_members(io.BytesIO(content))
        schema = json.loads(members["schema.json"])
        scorer = schema["content"][1]["content"]["content"]["scorer_"]
        schema["content"].append(scorer | {"__loader__": "TypeNode", "__id__": 1})
        write_members(changed := io.BytesIO(), members | {"schema.json": json.dumps(schema)})
        return changed.getvalue()

    fit_model(SEARCH).save(path)
    rewrite_member(path, "foreign.skops", add_constructor_node)
    with pytest.raises(ModelFileError, match=r"_Scorer.*trust=True"):
        load(path)


def test_distribution_name_is_validated(path):
    fit_model(RandomizedSearchCV(LogisticRegression(), {"C": stats.expon(1)}, n_iter=1)).save(path)
    assert load(path).estimator.param_distributions["C"].mean() == 2
    rewrite_member(path, "objects.json", lambda content: content.replace(b'"expon"', b'"describe"'))
    with pytest.raises(ModelFileError, match="describe is not a distribution"):
        load(path)
