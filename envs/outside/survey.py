"""Plays an outside environment for a few seconds, to decide what its job leaves open."""

import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from rl_service.contract.actions import MAX_JOINT
from rl_service.envs.batched import BatchedEnv, Step
from rl_service.envs.outside.adapter import RESTARTS, Adapter
from rl_service.envs.outside.copies import Sharing
from rl_service.envs.outside.description import INDEPENDENT, LONG_EPISODE, Description
from rl_service.envs.outside.guard import ENDLESS
from rl_service.envs.outside.host import Describer
from rl_service.envs.outside.processes import Child, Here, Lost
from rl_service.envs.outside.sides import declared_teams, divide_agents, random_play
from rl_service.helpers.errors import InputError, TrainingError

if TYPE_CHECKING:
    from rl_service.envs import EnvMaker

SECONDS, SECONDS_FOR_ENDLESS = 3.0, 10.0  # the second only if that is enough to tell
TIMED_STEPS = 8
ENDLESS_LIMIT = 1000  # the episodes that a task without end is cut into


class Probe:
    """One spell of random play, which several questions draw on in turn."""

    def __init__(self, env: BatchedEnv) -> None:
        self.env, self.count, self.first_episode = env, 0, 0
        self.steps = self._play()

    def _play(self) -> Iterator[Step]:
        started = np.inf
        with suppress(TrainingError):  # the run reports a fault when it gets there, and keeps its work until then
            for out in random_play(self.env, ENDLESS, np.inf):
                self.count, started = self.count + 1, min(started, time.monotonic())
                if out.terminated[0] or out.truncated[0]:
                    self.first_episode = self.first_episode or int(out.elapsed[0])
                yield out
                seconds = time.monotonic() - started
                if seconds > SECONDS and (self.first_episode or seconds * ENDLESS > SECONDS_FOR_ENDLESS * self.count):
                    return
            return
        self.first_episode = self.first_episode or 1

    def with_episodes(self, maker: EnvMaker) -> EnvMaker:
        """`maker`, with what is then known of their length."""
        limit = maker.episode_limit
        enough = ENDLESS if limit == "auto" else min(limit or ENDLESS, LONG_EPISODE)
        while (self.count <= TIMED_STEPS or not (self.first_episode or self.count > enough)) and next(self.steps, None):
            pass
        if limit == "auto":
            limit = ENDLESS_LIMIT if self.count > ENDLESS and not self.first_episode else None
        guess = ENDLESS if self.count > ENDLESS_LIMIT else max(2 * self.count, LONG_EPISODE + 1)
        steps = min(self.first_episode or guess, limit or ENDLESS)
        return replace(maker, episode_limit=limit, survey=replace(maker.survey, episode_steps=steps))


def surveyed(maker: EnvMaker) -> EnvMaker:
    """With every agent's team, and with what its copies need of their processes."""
    about: Description = _apart(maker, Describer(maker.make_copy, maker.adapter), "describe")
    for name in about.imports:  # or each later child would import them anew, perhaps after an edit
        with suppress(Exception):
            import_module(name)
    trial = replace(maker, survey=about, teams={}, joint_actions=MAX_JOINT)
    with closing(Adapter(trial, 1, 0)) as env:
        probe = Probe(env)
        teams = divide_agents(env, probe.steps, maker.teams, declared_teams(about.metadata))
        maker = probe.with_episodes(replace(maker, survey=about, teams=teams))
        masks_combinations, draws = env.call(0, "habits") if env.hosts[0] else (False, True)
        maker = replace(maker, joint_actions=MAX_JOINT) if masks_combinations and maker.may_join else maker
        seconds, cpu_seconds = (env.seconds / max(probe.count, 1)).tolist()
    about = replace(maker.survey, step_seconds=seconds, step_cpu_seconds=cpu_seconds, draws_globally=draws)
    return replace(maker, survey=about if about.metadata.get(INDEPENDENT) else _with_sharing(trial, about))


def _with_sharing(maker: EnvMaker, about: Description) -> Description:
    try:
        conflict = _apart(maker, Sharing(replace(maker, processes=0)), "conflict")
    except TrainingError:  # a second copy took the process down
        conflict = "crashes"
    if maker.processes != 0:
        across = Sharing(maker).conflict(playing=bool(conflict))
        return replace(about, own_process=bool(conflict), one_process=bool(across))
    if conflict:
        raise InputError(
            f"env: its copies cannot share a process: {conflict}. Leave out resources.env_processes=0; or if all that "
            f"they share is a random generator, set metadata['{INDEPENDENT}'] = True"
        )
    return about


def _apart(maker: EnvMaker, target: Any, method: str) -> Any:
    """Calls it in a process of its own, unless the job wants none."""
    for _ in range(RESTARTS + 1):
        worker = Here(target) if maker.processes == 0 else Child(target, maker.timeout)
        try:
            return worker.call(method)
        except Lost as error:
            loss = error
        finally:
            worker.end()
    raise TrainingError(f"the environment's process {loss}, {RESTARTS + 1} times")
