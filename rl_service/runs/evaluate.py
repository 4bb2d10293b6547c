"""Scores and films a stored run's policy, on its own task or a changed one."""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rl_service.contract.entities import parse_entities
from rl_service.contract.specs import role_of
from rl_service.helpers.errors import InputError
from rl_service.helpers.files import SWEEP
from rl_service.jobs.files import flattened, merged
from rl_service.jobs.fingerprints import code_fingerprint
from rl_service.jobs.identity import has_other_code
from rl_service.jobs.players import saved_actor
from rl_service.jobs.schema import Job
from rl_service.jobs.stage import opponents_of, scripted_actors, set_stage
from rl_service.policies.actors import Actor, Mode
from rl_service.runs.directory import RunDirectory
from rl_service.saved.policy import Policy, load_policy
from rl_service.saved.video import FRAMES_PER_SECOND, fitted
from rl_service.training.evaluation import Evaluator
from rl_service.training.match import Match
from rl_service.training.randomness import Purpose
from rl_service.training.stage import Stage
from rl_service.training.tape.lanes import use_threads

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
    "training.entities",
    "evaluation.episodes",
    "evaluation.opponents",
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
    policy: Policy  # as it was saved

    @property
    def episodes(self) -> int:
        assert self.job.evaluation.episodes
        return self.job.evaluation.episodes

    def evaluate(self) -> dict[str, Any]:
        """Without overrides, this is the `evaluation` of result.json."""
        evaluator = Evaluator(self.stage, self.job.seed, opponents_of(self.job, self.stage))
        return evaluator(self.actors, self.episodes, Purpose.TEST)

    def fitted_policy(self) -> Policy:
        """For the teams as they are here."""
        actors = {name: actor for name, actor in self.actors.items() if not self.job.team(name).script}
        return Policy(actors, self.policy.about | {"agents": self.stage.spec.everyone.agents})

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
    job, stage = stored_stage(path, overrides)
    policy, actors, changes = load_policy(path, best, imports=True), scripted_actors(job, stage), flattened(overrides)
    lists = parse_entities(changes.get("training.entities", []), "training.entities")
    for team in stage.teams:
        if team.name not in actors:
            # A team that was frozen in training is saved with the run, so its first home may be gone.
            other = changes.get(f"teams.{team.name}.policy")
            source = load_policy(other, imports=True) if other else policy
            actors[team.name] = saved_actor(source.actors, team, str(other or path), lists)
    return StoredRun(job, stage, actors, policy)


def stored_stage(path: Path, overrides: Mapping[str, Any]) -> tuple[Job, Stage]:
    directory = RunDirectory(path)
    if not (directory.identity and (stored := directory.stored_job())):
        if (path / SWEEP).exists():
            raise InputError(f"{path} is a sweep; name one of its runs, which are the seed-N folders inside it")
        raise InputError(f"{path} is not a run directory: it has no run.json and job.yaml")
    job = Job.parse(_changed(stored, overrides))
    for key in flattened(overrides):
        if not any(key == allowed or key.startswith(f"{allowed}.") for allowed in CHANGEABLE):
            raise InputError(f"{key} has no effect on a trained policy; evaluate takes {', '.join(CHANGEABLE)}")
    use_threads(job.resources.threads)
    if any(key.startswith("env") for key in overrides):
        return _on_another_task(job, flattened(overrides))
    stage, fingerprint = set_stage(job), directory.identity.get("fingerprint", {})
    same_players = not any(key.startswith(("teams", "evaluation.opponents")) for key in flattened(overrides))
    if same_players and has_other_code(fingerprint, code_fingerprint(stage.modules)):
        log.warning("The environment's code has changed since this run trained; these scores are on today's code.")
    return job, stage


def _on_another_task(job: Job, changes: Mapping[str, Any]) -> tuple[Job, Stage]:
    """A stored job lists an outside environment's teams. If its agents are now others, they join their namesakes."""
    listed = {name: team for name, team in job.teams.items() if team.agents and f"teams.{name}.agents" not in changes}
    if not listed:
        return job, set_stage(job)
    with suppress(InputError):
        stage = set_stage(job)
        if {team.name for team in stage.teams} <= job.teams.keys():
            return job, stage
    patterns = {
        name: ["*"] if len(job.teams) == 1 else sorted({f"{role_of(agent)}*" for agent in team.agents})
        for name, team in listed.items()
    }
    widened = {name: team.model_copy(update={"agents": patterns[name]}) for name, team in listed.items()}
    job = job.model_copy(update={"teams": job.teams | widened})
    return job, set_stage(job)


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
        job["evaluation"] = (job["evaluation"] or stored["evaluation"]) | {"episodes": stored["evaluation"]["episodes"]}
    return job
