"""The training loop: rounds of sampling and learning, wherever the two halves are placed."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rl_service.helpers.errors import InputError
from rl_service.policies.actors import Actor
from rl_service.training.evaluation import Evaluator
from rl_service.training.match import mean_scores
from rl_service.training.plan import Plan
from rl_service.training.randomness import Purpose
from rl_service.training.rollout import Sample
from rl_service.training.self_play import Snapshots, seated
from rl_service.training.weights import checksum, load_weights, named_arrays, weights_of

REPORTS_PER_EVALUATION = 10
FIXED = ("num_envs", "replay_size", "warmup_steps", "steps_per_update")  # settings that a checkpoint's counts rest on


@dataclass
class Workers:
    """Runners or learners, in this process. A subclass reaches them elsewhere."""

    members: Sequence[Any]

    def ask(self, member: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        """Begin a call, for `wait`."""
        return getattr(member, method)(*args, **kwargs)

    def ask_all(self, method: str, *args: Any, **kwargs: Any) -> list[Any]:
        return [self.ask(member, method, *args, **kwargs) for member in self.members]

    def wait(self, calls: list[Any]) -> list[Any]:
        return calls

    def each(self, method: str, *args: Any) -> list[Any]:
        return self.wait(self.ask_all(method, *args))

    def first(self, method: str, *args: Any) -> Any:
        """All learners are alike, so one speaks for them."""
        return self.wait([self.ask(self.members[0], method, *args)])[0]


class Rounds:
    def __init__(self, plan: Plan, actors: dict[str, Actor], runners: Workers, learners: Workers) -> None:
        """`actors` are kept up to date. They are a local runner's, and if all is on one CPU, the learner's too."""
        self.plan, self.actors, self.runners, self.learners = plan, actors, runners, learners
        self.env_steps = self.restarts = 0
        self.evaluation: dict[str, Any] = {}  # the latest periodic one
        self.between_rounds: Callable[[], None] = lambda: None  # called where the state can be saved
        self.origin = plan.start.origin
        self.snapshots = Snapshots(plan.scored.settings, plan.seed, plan.stage) if plan.stage.self_play else None
        self._ahead: Callable[[], list[Sample]] | None = None
        self._fetch_actors()

    def play(self) -> None:
        """One round. With `overlap`, the next round's sampling runs beside this one's learning, one round behind."""
        resources = self.plan.resources
        self.sample = Sample.joined((self._ahead or self._begin_sampling())())
        self.env_steps += self.sample.env_steps
        self.restarts += self.sample.restarts
        self._ahead = self._begin_sampling() if resources.overlap else None
        weights = self.learners.each("learn", self.sample.fragments, self.env_steps, not resources.all_in_one)[0]
        load_weights(self.actors, weights)

    def _begin_sampling(self) -> Callable[[], list[Sample]]:
        weights = weights_of(self.actors) if self.plan.resources.env_runners else None
        earlier = self.snapshots and self.snapshots.opponent(self.actors[self.plan.scored.team.name], self.env_steps)
        calls = self.runners.ask_all("sample", weights=weights, earlier=earlier, env_steps=self.env_steps)
        return lambda: self.runners.wait(calls)

    def until_report(self, play: Callable[[], None], evaluate: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """Rounds until a report is due. `play` and `evaluate` are this class's, with whatever the caller adds."""
        plan, first_step, started = self.plan, self.env_steps, time.perf_counter()
        scores: list[np.ndarray] = []
        infos: list[dict[str, float]] = []

        def passed(multiple: float) -> bool:
            return first_step // multiple < self.env_steps // multiple or first_step < plan.steps <= self.env_steps

        while not scores or not passed(plan.evaluate_every / REPORTS_PER_EVALUATION):
            play()
            scores.append(self.sample.scores)
            infos += self.sample.infos
            if not passed(plan.evaluate_every):  # or a resumed run would skip that evaluation
                self.between_rounds()
        speed = (self.env_steps - first_step) / (time.perf_counter() - started)
        if passed(plan.evaluate_every) or not self.evaluation:
            self.evaluation = evaluate() | {"env_steps": self.env_steps}
        restarts = {"env_restarts": self.restarts} if self.restarts else {}
        return {
            "env_steps": self.env_steps,
            "env_steps_per_second": speed,
            "env_runners": mean_scores(self.sample.score_names, np.concatenate(scores), infos) | restarts,
            "learners": self.learners.first("report"),
            "evaluation": self.evaluation,
            "done": self.env_steps >= plan.steps,
        }

    def evaluate(self, episodes: int | None = None, test: bool = False) -> dict[str, Any]:
        plan = self.plan
        if plan.stage.make_env.survey.one_process:  # evaluation needs the simulator to itself
            self.runners.each("stop")
        purpose, usual = (Purpose.TEST, plan.episodes) if test else (Purpose.SELECTION, plan.periodic_episodes)
        evaluator = Evaluator(plan.stage, plan.seed, plan.opponents)
        return evaluator(self.team_actors | plan.scripted, episodes or usual, purpose)

    @property
    def team_actors(self) -> dict[str, Actor]:
        """Of every team that has weights."""
        return seated(self.actors, self.plan.stage) | self.plan.frozen

    def _fetch_actors(self) -> None:
        load_weights(self.actors, self.learners.first("actor_weights"))

    def _premises(self) -> dict[str, Any]:
        plan = self.plan
        return {
            "algorithm": plan.scored.algorithm,
            "frozen_teams": checksum(named_arrays(plan.frozen)),
            "self_play": plan.stage.self_play,
            "spaces": plan.fingerprint["spaces"],
            **{f"training.{key}": value for key, value in plan.scored.settings if key in FIXED},
        }

    def get_state(self, replay: bool = True) -> dict[str, Any]:
        """Everything that an exact resume needs, as arrays and plain data. Replay is a view, not a copy."""
        return self._premises() | {
            "env_steps": self.env_steps,
            "evaluation": self.evaluation,
            "origin": self.origin,
            "snapshots": self.snapshots and self.snapshots.get_state(),
            "sampled_ahead": self._ahead and Sample.joined(self._ahead()).get_state(),
            "learner": self.learners.first("snapshot", replay),
            "runners": self.runners.each("snapshot"),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        for key, value in self._premises().items():
            if state.get(key, value) != value:
                changes = {
                    "frozen_teams": "teams: a frozen team's saved policy has changed since this run began; put it back",
                    "spaces": "env: its agents or their spaces have changed since this checkpoint was made",
                }
                raise InputError(changes.get(key, f"{key} is {value}, but this checkpoint has {state[key]}"))
        self.learners.each("resume", state["learner"])
        self.env_steps, self.evaluation = state["env_steps"], state["evaluation"]
        self.origin = state.get("origin")
        if self.snapshots:
            self.snapshots.set_state(state["snapshots"])
        runners, snapshots = self.runners, state["runners"]
        if len(snapshots) != len(runners.members):  # the copies are dealt anew, and start new episodes
            snapshots = [{"rollout": None}] * len(runners.members)
        runners.wait([runners.ask(runner, "resume", at) for runner, at in zip(runners.members, snapshots, strict=True)])
        ahead = state["sampled_ahead"]
        self._ahead = (lambda: [Sample.from_state(ahead)]) if ahead else None
        self._fetch_actors()
