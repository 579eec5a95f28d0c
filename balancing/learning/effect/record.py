"""The JSON format of a fitted `EffectModel`, which docs/uplift.md specifies."""

import base64
from typing import Any

import numpy as np

from balancing.errors import InputError
from balancing.learning.effect.estimator import EffectModel
from balancing.learning.effect.functions import (
    EffectFunction,
    IndexEffect,
    Inputs,
    LinearEffect,
    NetworkEffect,
    SplineEffect,
)
from balancing.learning.records import (
    decode_value,
    deserialise_encoding,
    encode_value,
    restore_contexts,
    serialise_contexts,
    serialise_encoding,
)

FORMAT_NAME, FORMAT_VERSION = "balancing-effect-model", 1
PART_TYPES: dict[str, Any] = {
    "linear": LinearEffect,
    "spline": SplineEffect,
    "network": NetworkEffect,
    "index": IndexEffect,
}
ARRAY_TYPES = {"int64": "<i8", "float32": "<f4", "float64": "<f8"}


def serialise_effect_model(model: EffectModel) -> dict[str, Any]:
    if not model.__sklearn_is_fitted__():
        raise InputError("The EffectModel is not fitted. Call fit before save.")
    names = {part_type: name for name, part_type in PART_TYPES.items()}
    return {
        "format": FORMAT_NAME,
        "format_version": FORMAT_VERSION,
        "parameters": {name: encode_value(value) for name, value in model.get_params().items()},
        **serialise_contexts(model),
        "encoding": serialise_encoding(model.encoding_),
        "functions": [
            {
                "inputs": _encode_arrays(function.inputs),
                "parts": [{"type": names[type(p)], **_encode_arrays(p)} for p in function.parts],
            }
            for function in model.functions_
        ],
    }


def restore_effect_model(record: dict[str, Any]) -> EffectModel:
    """Invert `serialise_effect_model`. A malformed record raises a built-in exception."""
    model = EffectModel(**{name: decode_value(v) for name, v in record["parameters"].items()})
    contexts = restore_contexts(model, record)
    model.encoding_ = deserialise_encoding(record["encoding"], model.context_names_)
    model.functions_ = [
        EffectFunction(
            _decode_arrays(Inputs, function["inputs"]),
            [_decode_arrays(PART_TYPES[part["type"]], part) for part in function["parts"]],
        )
        for function in record["functions"]
    ]
    if not (model.functions_ and all(function.parts for function in model.functions_)):
        raise ValueError("it has an empty function")
    model.predict(contexts)  # fails now, and not in use, on inconsistent fields
    return model


def _encode_arrays(arrays: Any) -> dict[str, Any]:
    records = {}
    for name, array in arrays._asdict().items():
        data = base64.b64encode(array.astype(ARRAY_TYPES[array.dtype.name]).tobytes()).decode()
        records[name] = {"dtype": array.dtype.name, "shape": array.shape, "data": data}
    return records


def _decode_arrays(arrays_type: Any, record: dict[str, Any]) -> Any:
    arrays = []
    for name in arrays_type._fields:
        data = base64.b64decode(record[name]["data"], validate=True)
        array = np.frombuffer(data, ARRAY_TYPES[record[name]["dtype"]])
        if not np.isfinite(array).all():
            raise ValueError(f"{name} must be finite numbers")
        arrays.append(array.reshape(record[name]["shape"]))
    return arrays_type(*arrays)
