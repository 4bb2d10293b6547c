"""Each method's own pair of RLlib classes: `MASACLV` and `MASACLVConfig`, `MRRC` and `MRRCConfig`, and so on."""

from functools import cache
from typing import Any

from rl_service.policies import CLASS_NAMES, method_class, method_name
from rl_service.rllib.algorithm import MethodAlgorithm
from rl_service.rllib.config import MethodConfig


def algorithm_classes(method: str | type) -> tuple[type[MethodAlgorithm], type[MethodConfig]]:
    """The Algorithm and its AlgorithmConfig, for a built-in name, a `module:Class` or a `Method` subclass."""
    return _classes(method_name(method) if isinstance(method, str) else f"{method.__module__}:{method.__qualname__}")


@cache
def _classes(name: str) -> tuple[type[MethodAlgorithm], type[MethodConfig]]:
    method = method_class(name)
    about = {"__module__": __name__, "__doc__": method.__doc__}
    config: Any = type(f"{method.__name__}Config", (MethodConfig,), about | {"algorithm": name})
    # Behind a function, because Ray walks an actor's class attributes and would go round the two for ever.
    default = {"get_default_config": classmethod(lambda cls: config())}
    config.algorithm_class = type(method.__name__, (MethodAlgorithm,), about | default)
    return config.algorithm_class, config


def __getattr__(name: str) -> type:
    if name.removesuffix("Config") not in CLASS_NAMES:
        raise AttributeError(name)
    algorithm, config = algorithm_classes(CLASS_NAMES[name.removesuffix("Config")])
    return config if name.endswith("Config") else algorithm
