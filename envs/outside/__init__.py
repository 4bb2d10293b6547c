"""Users' own environments: PettingZoo's, Gymnasium's with a tuple entry per agent, and `BatchedEnv` subclasses."""

import inspect
from annotationlib import Format
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from rl_service.envs.batched import BatchedEnv, Seed
from rl_service.envs.outside.adapter import Adapter
from rl_service.envs.outside.arguments import as_meant, own_copy
from rl_service.envs.outside.copies import check_independent
from rl_service.envs.outside.guard import Guarded, building
from rl_service.envs.outside.lookup import Factory, find_factory
from rl_service.envs.outside.sides import Teams, declared_teams, divide_agents
from rl_service.helpers.errors import InputError

if TYPE_CHECKING:
    from rl_service.envs import EnvMaker

__all__ = ["as_meant", "build_outside", "find_factory", "outside_teams"]


def is_batched(factory: Factory) -> bool:
    """Whether `factory` builds all the copies itself."""
    subclass = isinstance(factory, type) and issubclass(factory, BatchedEnv)
    return subclass or "copies" in inspect.signature(factory, annotation_format=Format.STRING).parameters


def outside_teams(factory: Factory, config: Mapping[str, Any], wanted: Teams) -> Teams:
    """The job's teams, and teams for the agents that it leaves out. A batched environment has its own."""
    with building():
        if is_batched(factory):
            return wanted
        make = partial(_made, factory, config)
        with closing(Adapter(make, 1, 0)) as env:
            teams = divide_agents(env, wanted, declared_teams(env.metadata))
            check_independent(env, partial(Adapter, make, 1, 1))
            return teams


def build_outside(maker: EnvMaker, copies: int, seed: Seed) -> Guarded:
    factory, config = maker.factory, maker.config
    assert factory
    with building():
        if is_batched(factory):
            env = factory(copies=copies, seed=seed, **own_copy(dict(config)))
        else:
            make = partial(_drawing if maker.drawn else _made, factory, config)
            env = Adapter(make, copies, seed, maker.teams, maker.team_reward, maker.adapter)
    if not isinstance(env, BatchedEnv):
        raise InputError(f"env: a factory that takes `copies` should return a BatchedEnv, not {type(env).__name__}")
    if limit := maker.episode_limit:
        env.spec = replace(env.spec, episode_limit=min(limit, env.spec.episode_limit or limit))
    return Guarded(env)


def _made(factory: Factory, config: Mapping[str, Any]) -> Any:
    return factory(**own_copy(dict(config)))


def _drawing(factory: Factory, config: Mapping[str, Any]) -> Any:
    try:
        return _made(factory, {**config, "render_mode": "rgb_array"})
    except TypeError:  # it takes no render_mode, and may draw all the same
        return _made(factory, config)
