"""Runs that are as small as a test can make them."""

from pathlib import Path

from rl_service.helpers.files import FINAL
from rl_service.jobs.resolve import make_plan
from rl_service.policies import METHODS, method_class
from rl_service.runs.directory import RunDirectory
from rl_service.saved.policy import Policy

SMALL = {
    "num_envs": 2,
    "rollout_length": 8,
    "window": 2,
    "burn_in": 0,
    "batch_size": 4,
    "latent_batch_size": 4,
    "warmup_steps": 8,
    "steps_per_update": 8,
    "replay_size": 2000,
    "epochs": 1,
    "minibatches": 1,
    "actor_width": 8,
    "critic_width": 8,
}
DISCRETE = [name for name in METHODS if method_class(name).action_kinds[0] == "discrete"]
CONTINUOUS = [name for name in METHODS if "continuous" in method_class(name).action_kinds]
EVERY_FIT = [(name, False) for name in DISCRETE] + [(name, True) for name in CONTINUOUS]


def small(algorithm, **settings):
    """Those of the small and the given settings that this algorithm has."""
    return {k: v for k, v in (SMALL | settings).items() if k in method_class(algorithm).Settings.model_fields}


def small_overrides(algorithm):
    return [f"training.{key}={value}" for key, value in small(algorithm).items()]


def untrained_run(algorithm, env, path="run", **job):
    """A run directory with a fresh policy: enough for `evaluate` and `export`."""
    requested = {"algorithm": algorithm, "env": env, "evaluation": {"episodes": 2}} | job
    plan, path = make_plan(requested), Path(path)
    path.mkdir()
    RunDirectory(path).begin(requested, plan.record, plan.fingerprint)
    actors = {team: learning.build(0).actor for team, learning in plan.learning.items()}
    Policy(actors, {"algorithm": algorithm, "env": plan.record["env"], "env_steps": 0, "team_reward": "mean"}).save(
        path / FINAL
    )
    return path
