"""Scores and films a stored run's policy, on its own task or a changed one."""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rl_service.helpers.errors import InputError
from rl_service.jobs.files import flattened, merged
from rl_service.jobs.fingerprints import code_fingerprint
from rl_service.jobs.identity import has_other_code
from rl_service.jobs.schema import Job
from rl_service.jobs.stage import saved_actor, scripted_actors, set_stage
from rl_service.policies.actors import Actor, Mode
from rl_service.runs.directory import RunDirectory
from rl_service.saved.policy import load_policy
from rl_service.saved.video import FRAMES_PER_SECOND, fitted
from rl_service.training.evaluation import Evaluator
from rl_service.training.match import Match
from rl_service.training.randomness import Purpose
from rl_service.training.stage import Stage
from rl_service.training.tape.substitutes import use_threads

CHANGEABLE = (
    "env",
    "env_config",
    "episode_limit",
    "resources.env_processes",
    "resources.env_timeout",
    "seed",
    "teams",
    "team_reward",
    "team_mean_over",
    "evaluation.episodes",
)
FILMED_EPISODES, MAX_FRAMES = 3, 600

log = logging.getLogger("rl_service")


class FilmIsFull(Exception):
    """Ends the play that is being filmed."""


@dataclass
class StoredRun:
    job: Job
    stage: Stage
    actors: dict[str, Actor]

    @property
    def episodes(self) -> int:
        assert self.job.evaluation.episodes
        return self.job.evaluation.episodes

    def evaluate(self) -> dict[str, Any]:
        """Without overrides, this is the `evaluation` of result.json."""
        return Evaluator(self.stage, self.job.seed)(self.actors, self.episodes, Purpose.TEST)

    def film(self) -> list[np.ndarray]:
        """A few greedy episodes, one after another; each one's last frame is held for half a second."""
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # or pygame looks for a display
        frames: list[np.ndarray] = []

        def watch(match: Match) -> None:
            frames.extend([fitted(match.env.render())] * (FRAMES_PER_SECOND // 2 if match.ended[0] else 1))
            if len(frames) >= MAX_FRAMES:
                raise FilmIsFull

        drawing = replace(self.stage.make_env, drawn=True)
        evaluator = Evaluator(replace(self.stage, make_env=drawing, evaluation_copies=1), self.job.seed)
        with suppress(FilmIsFull):
            evaluator.play(self.actors, min(self.episodes, FILMED_EPISODES), Purpose.TEST, Mode.GREEDY, watch)
        return frames


def open_run(path: Path, overrides: Mapping[str, Any], best: bool = False) -> StoredRun:
    directory = RunDirectory(path)
    if not (directory.identity and (stored := directory.stored_job())):
        raise InputError(f"{path} is not a run directory: it has no run.json and job.yaml")
    job = Job.parse(_changed(stored, overrides))
    for key in flattened(overrides):
        if not any(key == allowed or key.startswith(f"{allowed}.") for allowed in CHANGEABLE):
            raise InputError(f"{key} has no effect on a trained policy; evaluate takes {', '.join(CHANGEABLE)}")
    use_threads(job.resources.threads)
    stage, saved = set_stage(job), load_policy(path, best, imports=True).actors
    actors = scripted_actors(job, stage)
    if not any(key.startswith(("env", "teams")) for key in overrides) and has_other_code(
        directory.identity.get("fingerprint", {}), code_fingerprint(stage.modules)
    ):
        log.warning("The environment's code has changed since this run trained; these scores are on today's code.")
    for team in stage.teams:
        if team.name not in actors:
            # A team that was frozen in training is saved with the run, so its first home may be gone.
            other = flattened(overrides).get(f"teams.{team.name}.policy")
            source = load_policy(other, imports=True).actors if other else saved
            actors[team.name] = saved_actor(source, team, str(other or path))
    return StoredRun(job, stage, actors)


def _changed(stored: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Another environment starts from its own settings, and a team's new role replaces its old one."""
    kept = stored | {"env_config": {}} if overrides.get("env", stored["env"]) != stored["env"] else stored
    named = flattened(overrides)
    recast = {name for name in stored["teams"] if {f"teams.{name}.script", f"teams.{name}.policy"} & named.keys()}
    teams = {
        name: {"agents": team.get("agents", [])} if name in recast else team for name, team in stored["teams"].items()
    }
    job = merged(kept | {"teams": teams}, overrides)
    if flattened(job).get("evaluation.episodes") is None:
        job["evaluation"] = stored["evaluation"]
    return job
