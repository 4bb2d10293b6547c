"""Scores a stored run's policy, on its own task or a changed one."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from rl_service.errors import InputError
from rl_service.jobs.files import flattened, merged
from rl_service.jobs.plan import saved_actor, scripted_actors, set_stage
from rl_service.jobs.schema import Job
from rl_service.policies.actors import Actor
from rl_service.runs.directory import RunDirectory
from rl_service.saved_policy import load_policy
from rl_service.training.evaluation import Evaluator
from rl_service.training.randomness import Purpose

CHANGEABLE = ("env", "env_config", "seed", "teams", "team_reward", "evaluation.episodes")


@dataclass
class StoredRun:
    evaluator: Evaluator
    actors: dict[str, Actor]
    episodes: int

    def evaluate(self) -> dict[str, Any]:
        """Without overrides, this is the `evaluation` of result.json."""
        return self.evaluator(self.actors, self.episodes, Purpose.TEST)


def open_run(path: Path, overrides: Mapping[str, Any], best: bool = False) -> StoredRun:
    stored = RunDirectory(path).stored_job()
    if stored is None:
        raise InputError(f"{path} is not a run directory: it has no run.json and job.yaml")
    changed = merged(stored, overrides)
    if "env" in overrides:
        changed["env_config"] = overrides.get("env_config", {})
    for team, entry in (overrides.get("teams") or {}).items() if isinstance(overrides.get("teams"), dict) else ():
        if isinstance(entry, dict) and team in stored["teams"]:  # a new role replaces the old
            changed["teams"][team] = {"agents": stored["teams"][team].get("agents", [])} | entry
    job = Job.parse(changed)
    for key in flattened(overrides):
        if not any(key == allowed or key.startswith(f"{allowed}.") for allowed in CHANGEABLE):
            raise InputError(f"{key} has no effect on a trained policy; evaluate takes {', '.join(CHANGEABLE)}")
    torch.set_num_threads(job.resources.threads)
    stage, own = set_stage(job), load_policy(path, best).actors
    actors = scripted_actors(job, stage)
    for team in stage.teams:
        if team.name not in actors:
            other = overrides.get("teams", {}).get(team.name, {}).get("policy")
            actors[team.name] = saved_actor(load_policy(other).actors if other else own, team, str(other or path))
    assert job.evaluation.episodes
    return StoredRun(stage.evaluator(job.seed), actors, job.evaluation.episodes)
