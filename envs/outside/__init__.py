"""Users' own environments: PettingZoo's, Gymnasium's, RLlib's and VMAS's, and `BatchedEnv` subclasses."""

import inspect
from annotationlib import Format
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

from rl_service.envs.batched import BatchedEnv, Seed
from rl_service.envs.outside.adapter import Adapter
from rl_service.envs.outside.arguments import own_copy
from rl_service.envs.outside.guard import ENDLESS, Guarded, building
from rl_service.envs.outside.lookup import Factory
from rl_service.envs.outside.survey import Probe, surveyed
from rl_service.helpers.errors import InputError

if TYPE_CHECKING:
    from rl_service.envs import EnvMaker


def is_batched(factory: Factory) -> bool:
    """Whether `factory` builds all the copies itself."""
    subclass = isinstance(factory, type) and issubclass(factory, BatchedEnv)
    return subclass or "copies" in inspect.signature(factory, annotation_format=Format.STRING).parameters


def looked_at(maker: EnvMaker) -> EnvMaker:
    """With what only playing can tell. A batched environment has its own teams, and needs no processes."""
    assert maker.factory
    with building():
        if not is_batched(maker.factory):
            return surveyed(maker)
        with closing(build_outside(replace(maker, episode_limit=ENDLESS + 1), 1, 0)) as env:
            return Probe(env).with_episodes(maker)


def build_outside(maker: EnvMaker, copies: int, seed: Seed) -> Guarded:
    assert maker.factory
    with building():
        if is_batched(maker.factory):
            env = maker.factory(copies=copies, seed=seed, **own_copy(dict(maker.config)))
        else:
            env = Adapter(maker, copies, seed)
    if not isinstance(env, BatchedEnv):
        raise InputError(f"env: a factory that takes `copies` should return a BatchedEnv, not {type(env).__name__}")
    if limit := maker.episode_limit:
        env.spec = replace(env.spec, episode_limit=min(limit, env.spec.episode_limit or limit))
    return Guarded(env)
