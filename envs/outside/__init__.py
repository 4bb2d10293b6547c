"""Users' own environments: PettingZoo's, Gymnasium's with a tuple entry per agent, and `BatchedEnv` subclasses."""

import inspect
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from rl_service.envs.batched import BatchedEnv, Seed
from rl_service.envs.outside.adapter import Adapter
from rl_service.envs.outside.guard import Guarded, building
from rl_service.envs.outside.lookup import Factory, find_factory
from rl_service.envs.outside.sides import divide_agents
from rl_service.errors import InputError

if TYPE_CHECKING:
    from rl_service.envs import EnvMaker

__all__ = ["build_outside", "find_factory", "outside_teams"]

Teams = Mapping[str, Sequence[str]]


def is_batched(factory: Factory) -> bool:
    """Whether `factory` builds all the copies itself."""
    subclass = isinstance(factory, type) and issubclass(factory, BatchedEnv)
    return subclass or "copies" in inspect.signature(factory).parameters


def outside_teams(factory: Factory, config: Mapping[str, Any], wanted: Teams) -> Teams:
    """The job's teams, and teams for the agents that it leaves out. A batched environment has its own."""
    with building():
        if is_batched(factory):
            return wanted
        with closing(Adapter(partial(factory, **config), 1, 0)) as env:
            return divide_agents(env, wanted)


def build_outside(maker: EnvMaker, copies: int, seed: Seed) -> Guarded:
    factory, config = maker.factory, maker.config
    assert factory
    with building():
        if is_batched(factory):
            env = factory(copies=copies, seed=seed, **config)
        else:
            make = partial(_drawing, factory, config) if maker.drawn else partial(factory, **config)
            env = Adapter(make, copies, seed, maker.teams, maker.team_reward)
    if not isinstance(env, BatchedEnv):
        raise InputError(f"env: a factory that takes `copies` should return a BatchedEnv, not {type(env).__name__}")
    if limit := maker.episode_limit:
        env.spec = replace(env.spec, episode_limit=min(limit, env.spec.episode_limit or limit))
    return Guarded(env)


def _drawing(factory: Factory, config: Mapping[str, Any]) -> Any:
    try:
        return factory(**{**config, "render_mode": "rgb_array"})
    except TypeError:  # it takes no render_mode, and may draw all the same
        return factory(**config)
