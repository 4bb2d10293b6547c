"""`rl-service check`"""

import sys
from collections.abc import Iterator
from contextlib import closing, redirect_stdout
from dataclasses import replace
from itertools import chain, groupby
from typing import Any

import numpy as np
from gymnasium import spaces

from rl_service.cli.forecast import forecast
from rl_service.contract.spaces import AgentCodec
from rl_service.contract.specs import match_agents
from rl_service.envs import BatchedEnv, EnvMaker
from rl_service.envs.outside.adapter import Adapter
from rl_service.envs.outside.breaches import Witness
from rl_service.envs.outside.description import INDEPENDENT
from rl_service.envs.outside.guard import ENDLESS
from rl_service.envs.outside.sides import declared_teams, random_play
from rl_service.helpers.errors import InputError, TrainingError
from rl_service.helpers.settings import Word
from rl_service.jobs.files import parse_overrides
from rl_service.jobs.resolve import fitting_algorithms, make_plan
from rl_service.jobs.schema import Job
from rl_service.training.stage import Stage

SECONDS = 2.0  # of random play
ENOUGH_EPISODES, SEEDS = 200, 8
SHARING = {
    (True, False): "share a process, so each has its own",
    (False, True): "be in different processes, so all share one",
    (True, True): "be open at once, so there is one, and training pauses for evaluation",
}


def check_command(env: str, overrides: list[str]) -> None:
    """A fault that would stop a run is bad input here, after the description."""
    requested = {"algorithm": "mappo"} | parse_overrides(overrides) | {"env": env}
    job = Job.parse(requested)
    report = sys.stdout
    with redirect_stdout(sys.stderr):  # environments print
        stage = (plan := make_plan(requested)).stage
        try:
            for label, text in chain(_description(stage), _behaviour(stage), _guesses(job, stage), forecast(plan)):
                print(f"{label:<12}{text}", file=report, flush=True)
        except TrainingError as fault:
            raise InputError(str(fault)) from None


def _description(stage: Stage) -> Iterator[tuple[str, str]]:
    spec = stage.spec
    yield "Environment", f"{stage.make_env.env}: {spec.everyone.size} agents"
    for team in stage.teams:
        yield "Team", team.name
        for text, alike in groupby(team.spec.codecs.values(), _spaces):
            yield "", f"{', '.join(codec.agent for codec in alike)}: {text}"
    if spec.turns:
        yield "Turns", "agents take turns, and a step is one turn"
    if spec.reward_note:
        yield "Rewards", spec.reward_note
    yield "State", f"{spec.state_size} values" if spec.state_size else "none; critics read the joint observation"
    for things in spec.entities:
        aimed = "" if things.first_action is None else f", targeted from action {things.first_action}"
        yield "Entities", f"{things.count} of {things.size} features, from column {things.start}{aimed}"
    yield "Algorithms", ", ".join(fitting_algorithms(spec.everyone))


def _spaces(codec: AgentCodec) -> str:
    read = "an image {}×{}×{}".format(*codec.image_shape) if codec.image_shape else f"{codec.observation_size} values"
    space = codec.observation_space
    observed = f"Box{space.shape}" if isinstance(space, spaces.Box) else type(space).__name__
    return f"observes {observed}, read as {read}; acts in {' '.join(str(codec.action_space).split())}"


def _behaviour(stage: Stage) -> Iterator[tuple[str, str]]:
    make_env, witness = stage.make_env, None
    with closing(replace(make_env, processes=0)(1, 0)) as env:
        if isinstance(adapter := getattr(env, "env", None), Adapter):
            env.reset()
            copies = adapter.hosts[0].target.envs
            witness = copies[0] = Witness(copies[0])
        yield from _episodes(env)
        if witness and getattr(witness, "pays_as_one", False):
            yield "Guess", "its one reward is the whole team's, and counts once whatever `team_reward` is"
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
    masked, total = np.zeros(everyone.size, bool), np.zeros(len(env.spec.teams))
    episodes: list[tuple[Any, ...]] = []
    for out in random_play(env, ENDLESS + 1, SECONDS):
        masked |= out.alive[0] & (out.action_mask[0] != everyone.full_masks).any(-1)
        total, steps = (total + out.team_reward[0]) * (out.elapsed[0] > 0), out.elapsed[0]
        if out.terminated[0] or out.truncated[0]:
            episodes.append((steps, out.truncated[0], *total))
            if len(episodes) == ENOUGH_EPISODES:
                break
    yield "Masks", ", ".join(np.array(everyone.agents)[masked]) or "no action was ever masked"
    if not episodes:
        yield "Episodes", f"none ended in {steps:,} random steps; `episode_limit` cuts them short"
        return
    length, truncated, *returns = np.mean(episodes, 0)
    yield "Episodes", f"{len(episodes)} random ones, of {length:.4g} steps on average; {truncated:.0%} truncated"
    yield "", "mean return: " + ", ".join(f"{t} {r:.4g}" for t, r in zip(env.spec.teams, returns, strict=True))


def _guesses(job: Job, stage: Stage) -> Iterator[tuple[str, str]]:
    """What was decided for an outside environment without being told."""
    if not stage.spec.reward_note:
        return
    about = stage.make_env.survey
    listed = [*(team.agents for team in job.teams.values()), *declared_teams(about.metadata).values()]
    agents = stage.spec.everyone.agents
    if set(agents) - {agent for patterns in listed for agent in match_agents("", patterns, agents)}:
        yield "Guess", "the teams come from agents' names and rewards in random play; `teams` overrides them"
    if about.own_process or about.one_process:
        yield "Guess", "two copies cannot " + SHARING[about.own_process, about.one_process]
    elif not about.metadata.get(INDEPENDENT):
        yield "Guess", "copies are independent: playing one was not seen to change another"
    if job.episode_limit == "auto" and stage.make_env.episode_limit:
        yield "Guess", f"it never ends, so episodes are cut at {stage.make_env.episode_limit:,} steps"
    if any(len(codec.actions.digits) > 1 for codec in stage.spec.everyone.codecs.values()):
        yield "Guess", "a mask of several choices is read per component if its length allows, and else per combination"
    for key, value in job.env_config.items():
        if isinstance(value, Word):
            yield "Guess", f"env_config.{key}={value} means {stage.make_env.config[key]!r}"


def _opening(make_env: EnvMaker, seed: int) -> np.ndarray:
    with closing(make_env(1, seed)) as env:
        return np.array(
            [
                np.append(out.observation, out.team_reward)
                for out in random_play(env, 10 if make_env.survey.step_seconds < 0.02 else 2, np.inf)
            ]
        )
