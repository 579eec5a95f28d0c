"""The JSON format of a fitted policy, which docs/learning.md specifies."""

from contextlib import suppress
from typing import Any

import numpy as np

from balancing.data.actions import ActionSpace
from balancing.data.labels import to_label_array
from balancing.errors import InputError, format_names
from balancing.learning.base import PolicyLearner
from balancing.learning.effect import record as effect_record
from balancing.learning.effect.estimator import EffectModel
from balancing.learning.poem import POEM, NormPOEM
from balancing.learning.records import (
    decode_value,
    encode_value,
    get_distinct_values,
    restore_contexts,
    serialise_contexts,
)
from balancing.learning.tree.estimator import PolicyTree

FORMAT_NAME, FORMAT_VERSION = "balancing-policy", 1
LEARNER_TYPES: dict[str, type[PolicyLearner]] = {
    learner.__name__: learner for learner in (PolicyTree, POEM, NormPOEM)
}
SAVE_HINT = "Pass a file that save() or `balancing learn --save` wrote."


def serialise_policy(policy: Any) -> dict[str, Any]:
    """Return a fitted learner of one of `LEARNER_TYPES`, or an `EffectModel`, as JSON values."""
    if type(policy) is EffectModel:
        return effect_record.serialise_effect_model(policy)
    if LEARNER_TYPES.get(name := type(policy).__name__) is not type(policy):
        raise InputError(
            f"content is a {name}. Pass a Problem, a Solution, an EffectModel or a fitted "
            f"policy of one of the classes {format_names(LEARNER_TYPES)}."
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
        **serialise_contexts(policy),
        "requires_availability": policy.requires_availability_,
        "model": policy.to_record(),
    }


def deserialise_policy(record: Any, source: str) -> Any:
    """Invert `serialise_policy`. `source` names the file in error messages."""
    readers = {
        FORMAT_NAME: (FORMAT_VERSION, _restore_policy),
        effect_record.FORMAT_NAME: (
            effect_record.FORMAT_VERSION,
            effect_record.restore_effect_model,
        ),
    }
    if not isinstance(record, dict) or str(record.get("format")) not in readers:
        raise InputError(f"{source} is not a policy file. {SAVE_HINT}")
    expected_version, restore = readers[record["format"]]
    if (version := record.get("format_version")) != expected_version:
        raise InputError(
            f"{source} has the format version {version!r}, and this release reads version "
            f"{expected_version}. Upgrade balancing."
        )
    try:
        return restore(record)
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
    labels = get_distinct_values(decode_value(record["actions"]), "actions")
    contexts = restore_contexts(policy, record)
    categories, zeros = tuple(decode_value(record["action_categories"])), np.zeros(len(labels))
    indices = np.arange(len(labels))
    policy.classes_ = to_label_array(labels)
    policy.action_space_ = ActionSpace(labels, 0 * indices, indices, categories, *[zeros] * 3)
    policy.requires_availability_ = bool(record.get("requires_availability"))
    policy.restore_record(record["model"])
    available = np.ones((1, len(labels)), bool) if policy.requires_availability_ else None
    policy.predict_proba(contexts, available)  # fails now, and not in use, on inconsistent fields
    return policy
