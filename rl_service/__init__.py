"""Multi-agent reinforcement learning on Ray. Names load on first use, so `load_policy` never imports Ray."""

import os
import sys
from importlib import import_module
from typing import Any

__version__ = "0.1.0"

if sys.platform == "win32":
    raise ImportError("rl-service does not support Windows; use it under WSL 2, and exported ONNX files anywhere")

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

_MODULES = {
    "InputError": "rl_service.helpers.errors",
    "TrainingError": "rl_service.helpers.errors",
    "load_policy": "rl_service.saved.policy",
    "start_ray": "rl_service.rllib.cluster",
    "algorithm_classes": "rl_service.rllib.algorithms",
}


def __getattr__(name: str) -> Any:
    """The names above, and each algorithm's RLlib classes: `MASACLV`, `MASACLVConfig`, `MRRC`, ..."""
    if name in _MODULES:
        return getattr(import_module(_MODULES[name]), name)
    if name[0].isupper() and name.removesuffix("Config") in import_module("rl_service.policies").CLASS_NAMES:
        return getattr(import_module("rl_service.rllib.algorithms"), name)
    raise AttributeError(f"module 'rl_service' has no attribute {name!r}")
