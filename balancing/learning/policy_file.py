"""The JSON format of a fitted policy, which docs/learning.md specifies."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from balancing.data.actions import ActionSpace
from balancing.data.labels import to_label_array
from balancing.errors import InputError, format_names
from balancing.learning.base import PolicyLearner
from balancing.learning.poem import POEM, NormPOEM
from balancing.learning.records import (
    decode_value,
    deserialise_sketch,
    encode_value,
    serialise_sketch,
)
from balancing.learning.tree.estimator import PolicyTree

FORMAT_NAME, FORMAT_VERSION = "balancing-policy", 1
LEARNER_TYPES: dict[str, type[PolicyLearner]] = {
    learner.__name__: learner for learner in (PolicyTree, POEM, NormPOEM)
}
SAVE_HINT = "Pass a file that save() or `balancing learn --save` wrote."


def serialise_policy(policy: Any) -> dict[str, Any]:
    """Return a fitted learner of one of `LEARNER_TYPES` as JSON values."""
    if LEARNER_TYPES.get(name := type(policy).__name__) is not type(policy):
        raise InputError(
            f"content is a {name}. Pass a Problem or a Solution, or a fitted policy of one of "
            f"the classes {format_names(LEARNER_TYPES)}."
        )
    if not policy.__sklearn_is_fitted__():
        raise InputError(f"The {name} is not fitted. Call fit before save.")
    parameters = {}
    for key, value in policy.get_params(deep=False).items():
        with suppress(InputError):  # a user's model is needed only to fit
            parameters[key] = encode_value(value)
    return {
        "format": FORMAT_NAME,
        "format_version": FORMAT_VERSION,
        "learner": name,
        "parameters": parameters,
        "actions": encode_value(policy.classes_),
        "action_categories": encode_value(list(policy.action_space_.categories)),
        "contexts": policy.context_names_,
        "has_context_names": hasattr(policy, "feature_names_in_"),
        "requires_availability": policy.requires_availability_,
        "model": policy.to_record(),
        "training_rows": serialise_sketch(policy.training_rows_),
    }


def deserialise_policy(record: Any, source: str) -> PolicyLearner:
    """Invert `serialise_policy`. `source` names the file in error messages."""
    if not isinstance(record, dict) or record.get("format") != FORMAT_NAME:
        raise InputError(f"{source} is not a policy file. {SAVE_HINT}")
    if (version := record.get("format_version")) != FORMAT_VERSION:
        raise InputError(
            f"{source} has the format version {version!r}, and this release reads version "
            f"{FORMAT_VERSION}. Upgrade balancing."
        )
    try:
        return _restore_policy(record)
    except (
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as error:
        reason = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise InputError(f"{source} is a malformed policy file ({reason}). {SAVE_HINT}") from error


def _restore_policy(record: dict[str, Any]) -> PolicyLearner:
    parameters = {name: decode_value(value) for name, value in record["parameters"].items()}
    policy = LEARNER_TYPES[record["learner"]](**parameters)
    labels, names = decode_value(record["actions"]), record["contexts"]
    for key, values in {"actions": labels, "contexts": names}.items():
        if not isinstance(values, list) or len(set(values)) < len(values):
            raise ValueError(f"{key} must be a list of distinct values")
    row = np.zeros((1, len(names)))
    contexts = pd.DataFrame(row, columns=names) if record["has_context_names"] else row
    policy.record_contexts(contexts, deserialise_sketch(record["training_rows"]))
    categories, zeros = tuple(decode_value(record["action_categories"])), np.zeros(len(labels))
    indices = np.arange(len(labels))
    policy.classes_ = to_label_array(labels)
    policy.action_space_ = ActionSpace(labels, 0 * indices, indices, categories, *[zeros] * 3)
    policy.requires_availability_ = bool(record.get("requires_availability"))
    policy.restore_record(record["model"])
    available = np.ones((1, len(labels)), bool) if policy.requires_availability_ else None
    policy.predict_proba(contexts, available)  # fails now, and not in use, on inconsistent fields
    return policy
