"""The training loop, as an RLlib Algorithm. The command line, Python and Tune all drive this one class."""

import logging
import tempfile
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np
import ray
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.utils import force_list
from ray.rllib.utils.metrics import (
    ENV_RUNNER_RESULTS,
    EVALUATION_RESULTS,
    LEARNER_RESULTS,
    NUM_ENV_STEPS_SAMPLED_LIFETIME,
)
from ray.tune import PlacementGroupFactory
from ray.tune.result import DONE

from rl_service.checkpoint import read_checkpoint, write_checkpoint
from rl_service.errors import InputError
from rl_service.files import FINAL, IDENTITY, atomic_write, write_json
from rl_service.jobs.plan import check_resources, make_plan
from rl_service.jobs.schema import Job
from rl_service.jobs.upgrade import is_format_1, upgraded_job, upgraded_state
from rl_service.rllib.cluster import reserve_workers, without_route_lookup
from rl_service.rllib.config import MethodConfig
from rl_service.rllib.groups import Learners, Runners
from rl_service.saved_policy import Policy, fingerprint
from rl_service.training.match import mean_scores
from rl_service.training.randomness import Purpose
from rl_service.training.rollout import Sample
from rl_service.training.tape.substitutes import use_threads
from rl_service.training.weights import Arrays

REPORTS_PER_EVALUATION = 10
CHECKPOINT_FILE = "checkpoint.npz"


class MethodAlgorithm(Algorithm):
    """One `train()` runs rounds of sampling and learning until a report is due: ten between evaluations."""

    config: Any

    def __init__(self, config: Any = None, **kwargs: Any) -> None:
        with without_route_lookup():
            super().__init__(config=config, **kwargs)

    @classmethod
    def default_resource_request(cls, config: Any) -> PlacementGroupFactory:
        job = cls.get_default_config().update_from_dict(config).to_job()
        return PlacementGroupFactory(Job.parse(job).resources.bundles)

    def setup(self, config: MethodConfig) -> None:
        self._asked = config
        plan = self.plan = make_plan(config.to_job())
        check_resources(plan)
        if plan.stage.spec.reward_note:
            logging.getLogger("rl_service").warning(plan.stage.spec.reward_note)
        resources = plan.job.resources
        self.config = config.copy(copy_frozen=False).job(**plan.job.model_dump())
        self.config.freeze()
        self.callbacks = [kind() for kind in force_list(config.callbacks_class)]
        self._set_up_metrics()
        self.env_steps = 0
        self.evaluation: dict[str, Any] = {}  # the latest periodic one
        self.between_rounds: Callable[[], None] = lambda: None  # called where the state can be saved
        self._requested: list[Any] = []
        self._weights: dict[str, Arrays] = {}

        workers = self.config.copy(copy_frozen=False)
        workers.plan, workers.seed = plan, None  # a seed would make RLlib reseed the process's global generators
        workers.num_cpus_per_learner, workers.num_gpus_per_learner = resources.threads, resources.learner_gpus
        use_threads(resources.threads)
        self._reservation = reserve_workers(resources)
        weakref.finalize(self, self._reservation.release)  # as Ray frees the actors of one that is never stopped
        try:
            self.env_runner_group = Runners(workers, self._reservation)
            self.learner_group = Learners(workers, self._reservation)
            self.learner_group.start()
            self._all_in_one = not (resources.env_runners or resources.learners or resources.learner_gpus)
            if self._all_in_one:  # the runner then acts with the learner's own actors, and no weights are copied
                self.env_runner.use(self.learner_group._learner.module)
            self._take_weights(self.learner_group.first("actor_weights"))
        except BaseException:
            self.cleanup()
            raise
        for callback in self.callbacks:
            callback.on_algorithm_init(algorithm=self, metrics_logger=self.metrics)

    def cleanup(self) -> None:
        super().cleanup()
        self._reservation.release()

    def training_step(self) -> None:
        """One round. With `overlap`, the next round's sampling runs beside this one's learning, one round behind."""
        runners = self.env_runner_group
        self.sample: Sample = runners.collect(self._requested or runners.request(self._weights, self.env_steps))
        self.env_steps += self.sample.env_steps
        self._requested = runners.request(self._weights, self.env_steps) if self.config.overlap else []
        self._take_weights(self.learner_group.learn(self.sample, self.env_steps, not self._all_in_one))

    def _take_weights(self, weights: dict[str, Arrays]) -> None:
        self._weights = weights
        self.env_runner.set_weights(weights)

    def step(self) -> dict[str, Any]:
        plan, first_step, started = self.plan, self.env_steps, time.perf_counter()
        scores: list[np.ndarray] = []
        infos: list[dict[str, float]] = []

        def passed(multiple: float) -> bool:
            return first_step // multiple < self.env_steps // multiple or first_step < plan.steps <= self.env_steps

        while not scores or not passed(plan.evaluate_every / REPORTS_PER_EVALUATION):
            self.training_step()
            scores.append(self.sample.scores)
            infos += self.sample.infos
            if not passed(plan.evaluate_every):  # or a resumed run would skip that evaluation
                self.between_rounds()
        speed = (self.env_steps - first_step) / (time.perf_counter() - started)
        if passed(plan.evaluate_every) or not self.evaluation:
            self.evaluation = self.evaluate() | {"env_steps": self.env_steps}
        return {
            "env_steps": self.env_steps,
            NUM_ENV_STEPS_SAMPLED_LIFETIME: self.env_steps,
            "env_steps_per_second": speed,
            ENV_RUNNER_RESULTS: mean_scores(self.sample.score_names, np.concatenate(scores), infos),
            LEARNER_RESULTS: self.learner_group.first("report"),
            EVALUATION_RESULTS: self.evaluation,
            DONE: self.env_steps >= plan.steps,
        }

    def evaluate(self, *, episodes: int | None = None, test: bool = False) -> dict[str, Any]:
        """Score the current policy; with `test`, on episodes that periodic evaluation never sees."""
        plan = self.plan
        actors = self.env_runner.actors | plan.frozen | plan.scripted
        purpose, usual = (Purpose.TEST, plan.episodes) if test else (Purpose.SELECTION, plan.periodic_episodes)
        return plan.stage.evaluator(plan.job.seed)(actors, episodes or usual, purpose)

    def team_policy(self) -> Policy:
        """The current policy, as `load_policy` would give it. It shares the algorithm's weights."""
        job = self.plan.job.as_data()
        about = {key: job[key] for key in ("algorithm", "env", "team_reward", "team_mean_over")}
        about |= {
            "agents": self.plan.stage.spec.everyone.agents,
            "env_steps": self.env_steps,
            "evaluation": self.evaluation,
        }
        return Policy(self.env_runner.actors | self.plan.frozen, about)

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Everything that an exact resume needs, as arrays and plain data. Replay is a view, not a copy."""
        ahead = self.env_runner_group.collect(self._requested) if self._requested else None
        return {
            "algorithm": self.config.algorithm,
            "env_steps": self.env_steps,
            "iteration": self._iteration,
            "evaluation": self.evaluation,
            "frozen_teams": fingerprint(self.plan.frozen),
            "spaces": self.plan.fingerprint["spaces"],
            "learner": self.learner_group.first("get_state"),
            "runners": self.env_runner_group.get_states(),
            "sampled_ahead": ahead and ahead.get_state(),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        state = upgraded_state(state)
        if state["algorithm"] != self.config.algorithm:
            raise InputError(f"this checkpoint is of {state['algorithm']}, not of {self.config.algorithm}")
        if state["frozen_teams"] != fingerprint(self.plan.frozen):
            raise InputError("teams: a frozen team's saved policy has changed since this run began; put it back")
        if state.get("spaces") not in (None, self.plan.fingerprint["spaces"]):
            raise InputError("env: its agents or their spaces have changed since this checkpoint was made")
        self.env_steps, self._iteration, self.evaluation = state["env_steps"], state["iteration"], state["evaluation"]
        self.learner_group.each("set_state", state["learner"])
        self.env_runner_group.set_states(state["runners"])
        self._requested = [Sample.from_state(state["sampled_ahead"])] if state["sampled_ahead"] else []
        self._take_weights(self.learner_group.first("actor_weights"))

    def save_to_path(self, path: str | Path | None = None, **kwargs: Any) -> str:
        """A directory for `restore_from_path`, `from_checkpoint` and `load_policy`."""
        directory = _local(path or tempfile.mkdtemp())
        if (directory / IDENTITY).exists():
            raise InputError(f"{directory} is a run's directory, whose policy this would replace; choose another")
        directory.mkdir(parents=True, exist_ok=True)
        write_checkpoint(directory / CHECKPOINT_FILE, self.get_state())
        self.team_policy().save(directory / FINAL)
        # RLlib's `from_checkpoint` reads these two. A job outlives Ray's versions better than a pickled config.
        write_json(directory / "rllib_checkpoint.json", {"type": "Algorithm", "checkpoint_version": "2.1"})
        (directory / "algorithm_state.pkl").touch()
        arguments = {"job": self.plan.job.model_dump(), "callbacks_class": self.config.callbacks_class}
        with atomic_write(directory / self.CLASS_AND_CTOR_ARGS_FILE_NAME) as file:
            ray.cloudpickle.dump({"class": type(self), "ctor_args_and_kwargs": ((arguments,), {})}, file)
        return str(directory)

    def restore_from_path(self, path: str | Path, *args: Any, **kwargs: Any) -> None:
        state = read_checkpoint(_local(path) / CHECKPOINT_FILE)
        if is_format_1(state):  # it was built with today's presets for the keys that format 1 lacked
            job = upgraded_job({key: value for key, value in self._asked.to_job().items() if key != "team_mean_over"})
            self.cleanup()
            self.setup(self._asked.copy(copy_frozen=False).job(**job))
        self.set_state(state)

    @classmethod
    def from_checkpoint(cls, path: Any, *args: Any, **kwargs: Any) -> Self:
        return super().from_checkpoint(str(_local(path)) if isinstance(path, str | Path) else path, *args, **kwargs)

    @staticmethod
    def _get_env_id_and_creator(env_specifier: Any, config: Any) -> tuple[None, None]:
        return None, None  # the plan builds environments; RLlib would refuse a factory

    def _setup_logdir(self) -> None:
        if self._storage:  # outside Tune, RLlib would leave an empty folder in ~/ray_results
            super()._setup_logdir()


def _local(path: str | Path) -> Path:
    if "://" in str(path):
        raise InputError(f"'{path}' should be a local directory; for storage URIs use `rl-service train --out`")
    return Path(path).expanduser().resolve()
