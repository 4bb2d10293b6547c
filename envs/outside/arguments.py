"""A job's `env_config` as a factory's arguments."""

import inspect
from annotationlib import Format
from collections.abc import Mapping
from typing import Any

import numpy as np

from rl_service.envs.outside.lookup import Factory
from rl_service.helpers.errors import InputError
from rl_service.helpers.settings import Word


def own_copy(value: Any) -> Any:
    """Containers are copied, since environments change them. Other objects are the caller's to share."""
    if type(value) is dict:
        return {key: own_copy(part) for key, part in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(map(own_copy, value))
    return value.copy() if isinstance(value, np.ndarray) else value


def as_meant(factory: Factory, config: Mapping[str, Any]) -> dict[str, Any]:
    """`no` and `off` are text in YAML 1.2, and so true in Python. The factory's signature says what was meant."""
    parameters = inspect.signature(factory, annotation_format=Format.STRING).parameters
    return {key: _meant(value, f"env_config.{key}", _kinds(parameters.get(key))) for key, value in config.items()}


def _kinds(parameter: inspect.Parameter | None) -> set[str]:
    if parameter is None:
        return set()
    annotated = str(parameter.annotation).replace("Literal", "str")
    return {kind for kind in ("bool", "str") if kind in annotated or type(parameter.default).__name__ == kind}


def _meant(value: Any, key: str, kinds: set[str]) -> Any:
    if type(value) is dict:
        return {name: _meant(part, f"{key}.{name}", set()) for name, part in value.items()}
    if type(value) is list:
        return [_meant(part, key, set()) for part in value]
    if not isinstance(value, Word):
        return value
    if kinds == {"bool"}:
        return value.meaning
    if value.quoted or ("str" in kinds and value.meaning is not None):
        return str(value)
    spelling = {True: "true", False: "false", None: "null"}[value.meaning]
    raise InputError(f"{key}: {value} would reach the environment as text; write {spelling}, or put it in quotes")
