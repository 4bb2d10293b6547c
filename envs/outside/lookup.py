"""From a job's `env` to a function that builds it."""

import inspect
import re
import sys
from annotationlib import Format
from collections.abc import Callable, Iterable
from functools import partial
from types import ModuleType
from typing import Any

import gymnasium

from rl_service.envs.outside.conversion import has_base
from rl_service.envs.outside.vmas import VMAS
from rl_service.helpers.errors import InputError, suggestion
from rl_service.helpers.names import import_object

Factory = Callable[..., Any]

PACKAGES = {  # ids that are registered only once a package is imported
    "mpe2": r"mpe/|simple(_|-v\d|$)|collect_treasure",
    "lbforaging": r"Foraging-",
    "rware": r"rware-",
    "mobile_env": r"mobile-",
}


def find_factory(env: Any, built_in: Iterable[str]) -> Factory:
    """`env` is a callable, `module:factory`, a registry id, or `module:id` where importing the module registers it."""
    if isinstance(env, str) and (scenario := re.fullmatch(r"vmas[/:](\w+)", env)):
        known: Any = import_object("vmas", "env")
        names = [*known.scenarios, *known.mpe_scenarios, *known.debug_scenarios]
        if scenario[1] not in names:
            raise InputError(f"env: VMAS has no scenario '{scenario[1]}'; {suggestion(scenario[1], names)}")
        return partial(VMAS, scenario[1])
    found = _find(env, built_in)
    if has_base(found, "BaseScenario"):
        return partial(VMAS, found)
    takes = (
        inspect.signature(found, annotation_format=Format.STRING).parameters if has_base(found, "MultiAgentEnv") else {}
    )
    return partial(_with_config, found) if list(takes)[:1] in (["config"], ["env_config"], ["_"]) else found


def _with_config(make: Factory, /, **config: Any) -> Any:
    """RLlib's way: all settings in one dictionary."""
    return make(config)


def _find(env: Any, built_in: Iterable[str]) -> Factory:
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
    tune = sys.modules.get("ray.tune.registry")
    if tune and tune._global_registry.contains(tune.ENV_CREATOR, name):
        return partial(_with_config, tune._global_registry.get(tune.ENV_CREATOR, name))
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
