"""Plays an outside environment for a few seconds, to decide what its job leaves open."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from rl_service.contract.actions import MAX_JOINT
from rl_service.envs.batched import BatchedEnv, Step
from rl_service.envs.outside.adapter import RESTARTS, Adapter
from rl_service.envs.outside.conversion import as_parallel
from rl_service.envs.outside.copies import conflict
from rl_service.envs.outside.description import INDEPENDENT, LONG_EPISODE, Description, describe
from rl_service.envs.outside.guard import ENDLESS, building
from rl_service.envs.outside.host import GlobalRandomness, callers_randomness_kept
from rl_service.envs.outside.processes import SLOWER, Child, Here, Lost
from rl_service.envs.outside.sides import declared_teams, divide_agents, random_play
from rl_service.helpers.errors import InputError, TrainingError

if TYPE_CHECKING:
    from rl_service.envs import EnvMaker

SECONDS, SECONDS_FOR_ENDLESS = 3.0, 10.0  # the second only if that is enough to tell
CROWDING = 4  # a busy machine may stretch the second this many times, and still give the same answer
TIMED_STEPS = 8
ENDLESS_LIMIT = 1000  # the episodes that a task without end is cut into


class Probe:
    """One spell of random play, which several questions draw on in turn."""

    def __init__(self, env: BatchedEnv) -> None:
        self.env, self.count, self.first_episode = env, 0, 0
        self.steps = self._play()

    def _play(self) -> Iterator[Step]:
        started = cpu_started = np.inf
        with suppress(TrainingError):  # the run reports a fault when it gets there, and keeps its work until then
            for out in random_play(self.env, ENDLESS, np.inf):
                self.count, started = self.count + 1, min(started, time.monotonic())
                cpu_started = min(cpu_started, time.thread_time())
                if out.terminated[0] or out.truncated[0]:
                    self.first_episode = self.first_episode or int(out.elapsed[0])
                yield out
                seconds = time.monotonic() - started
                cost = max(time.thread_time() - cpu_started, seconds / CROWDING)
                if seconds > SECONDS and (self.first_episode or cost * ENDLESS > SECONDS_FOR_ENDLESS * self.count):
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


@dataclass
class Surveyor:
    maker: EnvMaker

    def describe(self) -> Description:
        with callers_randomness_kept():
            return GlobalRandomness(0, 0).run(self._describe)

    def _describe(self) -> Description:
        before, started = set(sys.modules), time.monotonic()
        with building():
            env = as_parallel(self.maker.make_copy())
            try:
                return replace(describe(env, before, self.maker.adapter), build_seconds=time.monotonic() - started)
            finally:
                getattr(env, "close", lambda: None)()

    def play(self, about: Description, processes: Any) -> dict[str, Any]:
        """The fields of the maker that playing decides."""
        maker = replace(self.maker, survey=about)
        with closing(self._one_copy(about, processes)(0)) as env:
            probe = Probe(env)
            teams = divide_agents(env, probe.steps, maker.teams, declared_teams(about.metadata))
            maker = probe.with_episodes(maker)
            masks_combinations, draws = env.call(0, "habits") if env.hosts[0] else (False, True)
            seconds, cpu_seconds = (env.seconds / max(probe.count, 1)).tolist()
        return {
            "teams": teams,
            "episode_limit": maker.episode_limit,
            "joint_actions": MAX_JOINT if masks_combinations and maker.may_join else maker.joint_actions,
            "survey": replace(maker.survey, step_seconds=seconds, step_cpu_seconds=cpu_seconds, draws_globally=draws),
        }

    def conflict(self, about: Description, processes: Any, playing: bool = True) -> str:
        return "" if about.metadata.get(INDEPENDENT) else conflict(self._one_copy(about, processes), playing)

    def _one_copy(self, about: Description, processes: Any) -> Callable[[int], Adapter]:
        trial = replace(self.maker, survey=about, teams={}, joint_actions=MAX_JOINT, processes=processes)
        return partial(Adapter, trial, 1)


def surveyed(maker: EnvMaker) -> EnvMaker:
    """With every agent's team, and with what its copies need of their processes."""
    surveyor = Surveyor(maker)
    about = _apart(surveyor, "describe", tries=RESTARTS + 1)
    for name in about.imports:  # or each later child would import them anew, perhaps after an edit
        with suppress(Exception):
            import_module(name)
    seconds = maker.timeout + CROWDING * SECONDS_FOR_ENDLESS + SLOWER * about.build_seconds  # a start is now timed
    try:
        decided = _apart(surveyor, "play", about, 0, seconds=seconds)
    except TrainingError:  # a message for each step is slower, but then the copy can be restarted
        decided = surveyor.play(about, 1)
    try:
        inside = _apart(surveyor, "conflict", about, 0, seconds=seconds)
    except TrainingError as loss:
        inside = str(loss)
    if inside and maker.processes == 0:
        raise InputError(
            f"env: its copies cannot share a process: {inside}. Leave out resources.env_processes=0; or if all that "
            f"they share is a random generator, set metadata['{INDEPENDENT}'] = True"
        )
    across = maker.processes != 0 and surveyor.conflict(about, 1, playing=bool(inside))
    decided["survey"] = replace(decided["survey"], own_process=bool(inside), one_process=bool(across))
    return replace(maker, **decided)


def _apart(surveyor: Surveyor, method: str, *arguments: Any, tries: int = 1, seconds: float | None = None) -> Any:
    """Calls it in a process of its own, unless the job wants none."""
    maker = surveyor.maker
    for _ in range(tries):
        worker = Here(surveyor) if maker.processes == 0 else Child(surveyor, maker.timeout, first=seconds)
        try:
            return worker.call(method, *arguments)
        except Lost as error:
            loss = error
        finally:
            worker.end()
    raise TrainingError(f"the environment's process {loss}")
