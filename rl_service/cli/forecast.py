"""What a run will cost, from a few seconds of it."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np
import psutil

from rl_service.envs.outside.sides import random_play
from rl_service.training.halves import Learner, Runner
from rl_service.training.optimiser import Share
from rl_service.training.plan import Plan
from rl_service.training.resources import Resources
from rl_service.training.rounds import Rounds, Workers

SECONDS = 1.0


def forecast(plan: Plan) -> Iterator[tuple[str, str]]:
    copies, about = plan.scored.settings.num_envs, plan.stage.make_env.survey
    with closing(plan.stage.make_env(copies, 0)) as env:
        next(play := random_play(env, 1000, SECONDS / 2))
        started, adapter = time.perf_counter(), getattr(env, "env", None)
        bare = sum(np.count_nonzero(out.elapsed) for out in play) / (time.perf_counter() - started)
        processes = len(getattr(adapter, "hosts", ()))
    alone = f"{1 / about.step_seconds:,.0f} steps a second for one copy, and " if about.step_seconds else ""
    where = f" in {processes} process(es)" if processes and plan.stage.make_env.processes else ""
    yield "Speed", f"with random actions, {alone}{bare:,.0f} a second for {copies} copies{where}"

    rate, memory = _training(plan)
    filled = min(plan.steps / getattr(plan.scored.settings, "replay_size", 1), 1) * plan.replay_bytes
    run = f"{plan.steps:,} steps of {plan.scored.algorithm}"
    yield "Run", f"{run} should take {_duration(plan.steps / rate)} and {(memory + filled) / 1e9:.1f} GB, here"
    yield "", "evaluation adds to that time; `algorithm`, `steps` and `training` change it"


def _training(plan: Plan) -> tuple[float, int]:
    """Steps a second once updates have begun, and the bytes that its processes hold beside replay."""
    learning = {
        team: replace(each, settings=each.settings.model_copy(update={"warmup_steps": 0}))
        for team, each in plan.learning.items()
    }
    plan = replace(plan, learning=learning, resources=Resources(threads=plan.resources.threads))
    learner = Learner(plan, {team: each.build(0) for team, each in learning.items()}, Share())
    runner = Runner(plan, learner.actors)
    rounds = Rounds(plan, learner.actors, Workers([runner]), Workers([learner]))
    try:
        for _ in range(2):  # the first spell records the tapes, unless it is too slow for that to matter
            first, started = rounds.env_steps, time.perf_counter()
            while (seconds := time.perf_counter() - started) < SECONDS:
                rounds.play()
            if seconds > 5 * SECONDS:
                break
        processes = [psutil.Process(), *psutil.Process().children()]
        return (rounds.env_steps - first) / seconds, sum(process.memory_full_info().pss for process in processes)
    finally:
        runner.stop()


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"about {max(seconds, 1):.0f} s"
    return f"about {seconds / 60:.0f} minutes" if seconds < 7200 else f"about {seconds / 3600:.0f} hours"
