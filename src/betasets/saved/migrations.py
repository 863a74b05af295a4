"""Convert an older format to the current one, before any object is built.

Each format is reached from the one before by its entry in `CONVERTERS`, then by its entry in
`RENAMES`. Both work on encoded objects and use the names of the older format, so a later rename
never affects them. The decoder validates the result as it does any other file.
"""

import io
import json
import re
import zipfile
from contextlib import suppress
from pathlib import PurePath
from typing import Any

import numpy as np

from betasets.saved import r_format, third_party
from betasets.saved.checks import UnsafeError
from betasets.saved.codec import SKOPS_MEMBER, Decoder

# By the format that introduces the new names. A key is "Class", "Class.field", or "*.field" for
# every class that has no key of its own for that field.
RENAMES: dict[int, dict[str, str]] = {
    3: {
        "*.by_batches_": "subgroup_batches_",
        "*.dual_": "dual_coef_",
        "*.keyed_": "has_row_keys_",
        "*.learned_": "class_indices_",
        "*.shares_": "class_prior_",
        "*.tilt_": "log_class_weights_",
        "*.used_": "column_indices_",
        "*.weight_unit_": "weight_scale_",
        "BetaSetClassifier.calibration_rows_": "calibration_fingerprint_",
        "BetaSetClassifier.training_rows_": "training_fingerprint_",
        "Coded": "LabelEncodedClassifier",
        "Column.gap_share": "missing_share",
        "Column.kind": "type_name",
        "CoverageScorer.weights_request": "sample_weight_request",
        "Encoded.is_single_": "is_float32_",
        "Encoded.kept_": "dense_columns_",
        "Factor.commonest": "mode_code",
        "FileStyle.spelling": "formats",
        "Forest.shares_": "leaf_probabilities_",
        "Forest.starts_": "leaf_indptr_",
        "Forest.voted_": "leaf_classes_",
        "KernelDiscriminant.patterns_": "class_outputs_",
        "Metric.linear_": "linear_map_",
        "QuadraticDiscriminant.sphere_": "isotropic_variances_",
        "Scaler.centre_": "mean_",
        "Scaler.unit_": "scale_",
        "SeenRows": "SampleFingerprint",
        "SeenRows.keys": "hashes",
        "SeenRows.n_copies": "n_duplicates",
        "SeenRows.rough_keys": "quantized_hashes",
        "SeenRows.whole_columns": "exact_columns",
        "Slope": "NumericalDerivative",
        "SuperLearner.held_out_": "held_out_probabilities_",
        "TableEncoder.gappy": "na_columns",
        "TableEncoder.kinds": "type_names",
    },
}

# Format 1 passed the labels to R only if all of them matched this, and otherwise their numbers.
_R_SAFE_LABEL = re.compile(
    r"(?!(if|else|repeat|while|function|for|in|next|break|y|TRUE|FALSE|NULL|Inf|NaN|NA|NA_.*)$)"
    r"[A-Za-z0-9][A-Za-z0-9_. -]{0,60}"
)
# The R adapters of format 1, and the elements of their models that prediction does not use.
_UNUSED_ELEMENTS: dict[str, tuple[str, ...]] = {
    "RandomForest": ("y", "predicted", "votes", "oob.times"),
    "Ranger": ("predictions",),
    "Multinom": ("fitted.values", "residuals", "weights", "model"),
    "Glmnet": ("relaxed",),
    **dict.fromkeys(("Polyclass", "SVM", "KKNN", "LDA"), ()),
}


def migrate_document(decoder: Decoder, target_format: int) -> None:
    """Edit the decoder's document in place, from its file's format to `target_format`."""
    for version in range(decoder.archive.manifest["format"] + 1, target_format + 1):
        if version in CONVERTERS:
            CONVERTERS[version](decoder)
        renames = RENAMES.get(version, {})
        for encoded in _list_objects(decoder):
            name, fields = encoded
            keys = [renames.get(f"{name}.{key}", renames.get(f"*.{key}", key)) for key in fields]
            encoded[:] = renames.get(name, name), dict(zip(keys, fields.values(), strict=True))


def _list_objects(decoder: Decoder) -> list[list[Any]]:
    """Return each object's mutable `[class name, encoded fields]`, innermost first."""
    return [part["object"] for part in decoder.parts if _has_tag(part, "object")]


def _has_tag(encoded: Any, tag: str) -> bool:
    return isinstance(encoded, dict) and tag in encoded


def _add_object(decoder: Decoder, name: str, fields: dict[str, Any]) -> dict[str, int]:
    """Append an object, which later migrations then convert too, and return a reference to it."""
    decoder.parts.append({"object": [name, fields]})
    return {"part": len(decoder.parts) - 1}


def _convert_to_format_2(decoder: Decoder) -> None:
    # This comes first, since the decoder loads and caches the skops file on its first use.
    if SKOPS_MEMBER in decoder.archive.member_names:
        _convert_boosters(decoder)
    for encoded in _list_objects(decoder):
        encoded[:] = _convert_schema(decoder, *encoded)
        _convert_r_learner(decoder, *encoded)


def _convert_schema(decoder: Decoder, name: str, fields: dict[str, Any]) -> tuple[str, Any]:
    """Merge format 1's `Columns` and `Layout` into a `Schema`, and wrap the training row hashes."""
    if name == "Columns":
        n_columns, names = fields["count"], fields["names"]
        return "Schema", {"form": "array", "n_columns": n_columns, "names": names, "columns": []}
    if name == "Layout":
        style = {key: fields.pop(key) for key in ("roles", "unnamed_columns", "spelling")}
        return "Schema", fields | {"names": None, "file": _add_object(decoder, "FileStyle", style)}
    if name == "Column":
        fields["levels"] = fields.pop("categories")
    if columns := fields.pop("columns_", None):
        fields["schema_"] = fields.pop("layout_", columns)
        _, schema_fields = decoder.parts[fields["schema_"]["part"]]["object"]
        schema_fields["names"] = decoder.parts[columns["part"]]["object"][1]["names"]
    if name == "BetaSetClassifier" and "training_keys_" in fields:
        keys = fields.pop("training_keys_")
        fields["training_rows_"] = keys and _add_object(decoder, "SeenRows", {"keys": keys})
    return name, fields


def _convert_r_learner(decoder: Decoder, name: str, fields: dict[str, Any]) -> None:
    if name == "RModel":
        fields["model"] = fields["model"] and PurePath(decoder.decode_value(fields["model"])).name
    elif "r_versions_" in fields:
        labels = [str(label) for label in decoder.decode_value(fields["classes_"])]
        are_safe = len(set(labels)) == len(labels) and all(map(_R_SAFE_LABEL.fullmatch, labels))
        fields["level_names_"] = labels if are_safe else [str(i + 1) for i in range(len(labels))]
    if name in _UNUSED_ELEMENTS and fields.get("model_") is not None:
        # A model that contains a user's R function is left unchanged, and needs trust.
        with suppress(UnsafeError):
            header, model = r_format.parse_rds(decoder.decode_value(fields["model_"]))
            for element in ("call", "terms", *_UNUSED_ELEMENTS[name]):
                model.remove_item(element)
            for node in model.iter_nodes():
                if node.r_type == r_format.S4:
                    _densify_matrix(node)
            fields["model_"] = r_format.serialize_rds(header, model)


def _densify_matrix(matrix: r_format.Node) -> None:
    """Convert in place a compressed sparse column matrix, as glmnet's coefficients were stored."""
    slots = matrix.attributes
    rows, indptr, values, shape = (slots[name].get_numbers() for name in ("i", "p", "x", "Dim"))
    dense = np.zeros(shape)
    dense[rows, np.repeat(np.arange(shape[1]), np.diff(indptr))] = values
    matrix.r_type, matrix.data = r_format.DOUBLE, r_format.Node.from_array(dense).data
    matrix.attributes = {"dim": slots["Dim"], "dimnames": slots["Dimnames"]}


def _convert_boosters(decoder: Decoder) -> None:
    """Replace each `HistGradientBoostingClassifier` in an `Encoded` with a `BoostedTrees`.

    One release of scikit-learn cannot build another's, so skops is made to load its arrays alone.
    """
    from betasets.learners.strong import BoostedTrees

    schema = third_party.read_schema(decoder.skops_content, decoder.archive.path)
    converted = []
    for name, fields in _list_objects(decoder):
        if name == "Encoded" and _has_tag(fields.get("estimator_"), "foreign"):
            node = schema["content"][fields["estimator_"]["foreign"]]
            if node["__class__"] == "HistGradientBoostingClassifier":
                _reduce_to_arrays(node)
            if node["__loader__"] == "ListNode":
                converted.append(fields)
    decoder.skops_content = _replace_schema(decoder.skops_content, schema)
    for fields in converted:
        baseline, classes, n_features, *trees = decoder.decode_value(fields["estimator_"])
        # The decoder passes built objects through, and their fields need no later migration.
        fields["estimator_"] = BoostedTrees.from_nodes(trees, baseline, classes, n_features)
        fields["estimator"] = BoostedTrees(fields["estimator_"].n_rounds)


def _reduce_to_arrays(booster: dict[str, Any]) -> None:
    state = booster["content"]["content"]
    # BoostedTrees does not support categorical splits.
    if state["is_categorical_"].get("content") == "null":
        arrays = [state[name] for name in ("_baseline_prediction", "classes_", "n_features_in_")]
        for iteration in state["_predictors"]["content"]:
            arrays += [tree["content"]["content"]["nodes"] for tree in iteration["content"]]
        booster.update(__class__="list", __module__="builtins", __loader__="ListNode")
        booster["content"] = arrays


def _replace_schema(content: bytes, schema: Any) -> bytes:
    # scikit-learn 1.7 stored its compiled losses under a module name that cannot be imported.
    text = json.dumps(schema).replace('__module__": "_loss"', '__module__": "sklearn._loss._loss"')
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(buffer, "w") as target:
        for name in source.namelist():
            target.writestr(name, text if name == third_party.SCHEMA_MEMBER else source.read(name))
    return buffer.getvalue()


def _convert_to_format_3(decoder: Decoder) -> None:
    """Rename the keys of the codebooks, which a `FileStyle` stores as plain dicts."""
    for name, fields in _list_objects(decoder):
        formats = dict(zip(*fields["spelling"]["dict"], strict=True)) if name == "FileStyle" else {}
        for codebook in formats["codebooks"]["dict"][1] if "codebooks" in formats else ():
            codebook["dict"][0] = ["labels", "missing_markers", "missing_ranges"]


# By the format that they produce, for changes other than renames.
CONVERTERS = {2: _convert_to_format_2, 3: _convert_to_format_3}
