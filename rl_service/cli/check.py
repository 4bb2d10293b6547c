"""`rl-service check`"""

import sys
import time
from collections.abc import Iterator
from contextlib import closing, redirect_stdout
from itertools import chain, groupby
from typing import Any

import numpy as np
from gymnasium import spaces

from rl_service.contract.spaces import AgentCodec
from rl_service.contract.specs import match_agents
from rl_service.envs import BatchedEnv, EnvMaker
from rl_service.envs.outside.adapter import Adapter
from rl_service.envs.outside.breaches import Witness
from rl_service.envs.outside.copies import INDEPENDENT
from rl_service.envs.outside.guard import ENDLESS
from rl_service.envs.outside.sides import declared_teams, random_play
from rl_service.helpers.errors import InputError, TrainingError
from rl_service.helpers.settings import Word
from rl_service.jobs.files import parse_overrides
from rl_service.jobs.resolve import fitting_algorithms
from rl_service.jobs.schema import Job
from rl_service.jobs.stage import set_stage
from rl_service.training.stage import Stage

KEYS = ("env_config", "episode_limit", "teams", "team_reward")
SECONDS = 2.0  # of random play
ENOUGH_EPISODES, SEEDS = 200, 8


def check_command(env: str, overrides: list[str]) -> None:
    """A fault that would stop a run is bad input here, after the description."""
    given = parse_overrides(overrides)
    job = Job.parse({"algorithm": "mappo"} | given | {"env": env})
    for key in given.keys() - KEYS:
        raise InputError(f"{key} has no effect on an environment; check takes {', '.join(KEYS)}")
    report = sys.stdout
    with redirect_stdout(sys.stderr):  # environments print
        stage = set_stage(job)
        try:
            for label, text in chain(_description(stage), _behaviour(stage), _guesses(job, stage)):
                print(f"{label:<12}{text}", file=report)
        except TrainingError as fault:
            raise InputError(str(fault)) from None


def _description(stage: Stage) -> Iterator[tuple[str, str]]:
    spec = stage.spec
    yield "Environment", f"{stage.make_env.env}: {spec.everyone.size} agents"
    for team in stage.teams:
        yield "Team", team.name
        for text, alike in groupby(team.spec.codecs.values(), _spaces):
            yield "", f"{', '.join(codec.agent for codec in alike)}: {text}"
    if spec.reward_note:
        yield "Rewards", spec.reward_note
    yield "State", f"{spec.state_size} values" if spec.state_size else "none; critics read the joint observation"
    yield "Algorithms", ", ".join(fitting_algorithms(spec.everyone))


def _spaces(codec: AgentCodec) -> str:
    read = "an image {}×{}×{}".format(*codec.image_shape) if codec.image_shape else f"{codec.observation_size} values"
    space = codec.observation_space
    observed = f"Box{space.shape}" if isinstance(space, spaces.Box) else type(space).__name__
    return f"observes {observed}, read as {read}; acts in {' '.join(str(codec.action_space).split())}"


def _behaviour(stage: Stage) -> Iterator[tuple[str, str]]:
    make_env = stage.make_env
    with closing(make_env(1, 0)) as env:
        adapter = getattr(env, "env", None)
        witness = Witness(adapter) if isinstance(adapter, Adapter) else None
        yield from _episodes(env)
        if isinstance(adapter, Adapter) and adapter.pays_as_one:
            yield "Guess", "its one reward is the whole team's, and counts once whatever `team_reward` is"
    copies = 64 if stage.evaluation_copies > BatchedEnv.evaluation_copies else 1
    with closing(make_env(copies, 0)) as env:
        started = time.process_time()
        steps = sum(np.count_nonzero(out.elapsed) for out in random_play(env, 1000, SECONDS / 4))
        speed = steps / max(time.process_time() - started, 1e-6)
    yield "Speed", f"{speed:,.0f} steps a CPU second, {copies} at a time, with random actions"
    breaches = [f"agent '{agent}' {breach}" for breach, agent in witness.breaches.items()] if witness else []
    opening = _opening(make_env, 0)
    if not np.array_equal(opening, _opening(make_env, 0)):
        breaches.append("the same seed gave different episodes, so runs will not repeat; use the seed given to reset()")
    elif make_env.factory and all(np.array_equal(opening, _opening(make_env, seed)) for seed in range(1, SEEDS)):
        yield "Seeds", "every seed began the same episode; if episodes should vary, use the seed given to reset()"
    for breach in breaches or ["none found"]:
        yield "Breaches", breach


def _episodes(env: BatchedEnv) -> Iterator[tuple[str, str]]:
    everyone, steps = env.spec.everyone, 0
    sizes = np.array([codec.action_size for codec in everyone.codecs.values()])
    masked, total = np.zeros(everyone.size, bool), np.zeros(len(env.spec.teams))
    episodes: list[tuple[Any, ...]] = []
    for out in random_play(env, ENDLESS + 1, SECONDS):
        masked |= out.alive[0] & (out.action_mask[0].sum(-1) < sizes)
        total, steps = (total + out.team_reward[0]) * (out.elapsed[0] > 0), out.elapsed[0]
        if out.terminated[0] or out.truncated[0]:
            episodes.append((steps, out.truncated[0], *total))
            if len(episodes) == ENOUGH_EPISODES:
                break
    yield "Masks", ", ".join(np.array(everyone.agents)[masked]) or "no action was ever masked"
    if not episodes:
        yield "Episodes", f"none ended in {steps:,} random steps; if they never do, give the job an `episode_limit`"
        return
    length, truncated, *returns = np.mean(episodes, 0)
    yield "Episodes", f"{len(episodes)} random ones, of {length:.4g} steps on average; {truncated:.0%} truncated"
    yield "", "mean return: " + ", ".join(f"{t} {r:.4g}" for t, r in zip(env.spec.teams, returns, strict=True))


def _guesses(job: Job, stage: Stage) -> Iterator[tuple[str, str]]:
    """What was decided for an outside environment without being told."""
    if not stage.spec.reward_note:
        return
    with closing(stage.make_env(1, 0)) as env:
        metadata = env.env.metadata  # type: ignore[attr-defined]
    listed = [*(team.agents for team in job.teams.values()), *declared_teams(metadata).values()]
    agents = stage.spec.everyone.agents
    if set(agents) - {agent for patterns in listed for agent in match_agents("", patterns, agents)}:
        yield "Guess", "the teams come from agents' names and rewards in random play; `teams` overrides them"
    if not metadata.get(INDEPENDENT):
        yield "Guess", "copies are independent: playing one was not seen to change another"
    if any(isinstance(codec.action_space, spaces.MultiDiscrete) for codec in stage.spec.everyone.codecs.values()):
        yield "Guess", "a MultiDiscrete mask is read per component if its length allows, and else per combination"
    for key, value in job.env_config.items():
        if isinstance(value, Word):
            yield "Guess", f"env_config.{key}={value} means {stage.make_env.config[key]!r}"


def _opening(make_env: EnvMaker, seed: int) -> np.ndarray:
    with closing(make_env(1, seed)) as env:
        return np.array([np.append(out.observation, out.team_reward) for out in random_play(env, 10, np.inf)])
