"""From a job's `env` to a function that builds it."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from types import ModuleType
from typing import Any

import gymnasium

from rl_service.helpers.errors import InputError, suggestion
from rl_service.helpers.names import import_object

Factory = Callable[..., Any]

PACKAGES = {  # ids that are registered only once a package is imported
    "mpe2": r"mpe/|simple(_|-v\d|$)|collect_treasure",
    "lbforaging": r"Foraging-",
    "rware": r"rware-",
}


def find_factory(env: Any, built_in: Iterable[str]) -> Factory:
    """`env` is a callable, `module:factory`, a registry id, or `module:id` where importing the module registers it."""
    if callable(env):
        return env
    if not isinstance(env, str):
        raise InputError(f"env: should be a name, or a function that builds an environment, not {type(env).__name__}")
    module, _, name = ("", "", env) if "://" in env else env.rpartition(":")
    if not module:
        for package, pattern in PACKAGES.items():
            if re.match(pattern, name):
                import_object(package, "env")
        return _registered(name, built_in)
    imported = import_object(f"{module}:", "env")
    if not hasattr(imported, name.partition(".")[0]):
        return _registered(name, [attribute for attribute, value in vars(imported).items() if callable(value)])
    found = import_object(env, "env")
    if isinstance(found, ModuleType):  # such as mpe2:simple_spread_v4
        found = getattr(found, "parallel_env", found)
    if not callable(found):
        raise InputError(f"env: '{env}' should be a function or a class that builds an environment")
    return found


def _registered(name: str, other_names: Iterable[str]) -> Factory:
    if name in gymnasium.registry:
        return partial(gymnasium.make, gymnasium.registry[name], disable_env_checker=True)
    import pettingzoo  # slow to import

    wanted = re.sub(r"_v(\d+)$", r"-v\1", name)
    for kind, registry in (("parallel", pettingzoo.parallel_registry), ("aec", pettingzoo.aec_registry)):
        for spec in sorted(registry.values(), key=lambda spec: -(spec.version or 0)):
            if wanted in (spec.id, spec.id.rpartition("/")[2], f"{spec.namespace}/{spec.name}", spec.name):
                return partial(pettingzoo.make, kind, spec)
    theirs = [*pettingzoo.aec_registry, *pettingzoo.parallel_registry, *gymnasium.registry]
    nearest = suggestion(name, [*other_names, *theirs])
    if not nearest.endswith("?"):
        nearest = "give a name from `rl-service list`, a PettingZoo or Gymnasium id, or module:factory"
    raise InputError(f"env: unknown environment '{name}'; {nearest}")
