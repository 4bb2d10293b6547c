"""The RLlib Algorithm, which places the halves of a round. The command line, Python and Tune all drive this class."""

import logging
import tempfile
import weakref
from pathlib import Path
from typing import Any, Self

import ray
from pyarrow.fs import LocalFileSystem
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.utils import force_list, merge_dicts
from ray.rllib.utils.metrics import NUM_ENV_STEPS_SAMPLED_LIFETIME
from ray.tune import PlacementGroupFactory

from rl_service.helpers.errors import InputError
from rl_service.helpers.files import FINAL, IDENTITY, atomic_write, write_json
from rl_service.jobs.resolve import make_plan
from rl_service.jobs.schema import Job
from rl_service.jobs.upgrade import is_format_1, upgraded_job, upgraded_state
from rl_service.rllib.cluster import reserve_workers, without_route_lookup
from rl_service.rllib.config import MethodConfig
from rl_service.rllib.groups import Learners, Runners
from rl_service.rllib.module import check_weights
from rl_service.rllib.refusals import refuse_given, refusing
from rl_service.saved.checkpoint import read_checkpoint, write_checkpoint
from rl_service.saved.policy import Policy
from rl_service.training.plan import Plan
from rl_service.training.rounds import Rounds
from rl_service.training.tape.lanes import use_threads

CHECKPOINT_FILE = "checkpoint.npz"


@refusing("add_module", "remove_module", "add_policy", "remove_policy", "get_policy", "evaluate_offline", "from_state")
@refusing("compute_actions", "compute_single_action", "export_model", "export_policy_model", "export_policy_checkpoint")
@refusing("restore_offline_eval_runners")
class MethodAlgorithm(Algorithm):
    """One `train()` runs rounds of sampling and learning until a report is due: ten between evaluations."""

    config: Any

    def __init__(self, config: Any = None, *, plan: Plan | None = None, restoring: bool = False, **kwargs: Any) -> None:
        """A caller that has resolved its job gives the `plan`, and no config. `restoring`, it needs no `init_from`."""
        self._given_plan, self._restoring = plan, restoring
        with without_route_lookup():
            super().__init__(config={"job": plan.live_record} if plan else config or {}, **kwargs)

    @classmethod
    def default_resource_request(cls, config: Any) -> PlacementGroupFactory:
        job = cls.get_default_config().update_from_dict(config).to_job()
        return PlacementGroupFactory(Job.parse(job).resources.bundles)

    def setup(self, config: MethodConfig) -> None:
        self._asked, plan = config, self._given_plan or make_plan(config.to_job())
        plan.check_resources()
        if not self._restoring:
            plan.start.check()
        if plan.stage.spec.reward_note:
            logging.getLogger("rl_service").warning(plan.stage.spec.reward_note)
        logging.getLogger("ray.rllib").setLevel(config.log_level)
        self.plan, self.config = plan, config.copy(copy_frozen=False).job(**plan.live_record)
        self.config.freeze()
        self.callbacks = [kind() for kind in force_list(config.callbacks_class)]
        self._set_up_metrics()
        use_threads(plan.resources.threads)
        self._reservation = reserve_workers(plan.resources)
        weakref.finalize(self, self._reservation.release)  # as Ray frees the actors of one that is never stopped
        try:
            learners = self.learner_group = Learners(plan, self._reservation, self.config)
            shared = learners._learner.module if plan.resources.all_in_one else None  # then no weights are copied
            runners = self.env_runner_group = Runners(plan, self._reservation, shared)
            learners.start()
        except BaseException:
            self.cleanup()
            raise
        self.rounds = Rounds(plan, self.env_runner.actors, runners.workers, learners.workers)
        self._call_back("on_algorithm_init")

    def cleanup(self) -> None:
        super().cleanup()
        self._reservation.release()

    def _call_back(self, hook: str, **arguments: Any) -> None:
        arguments |= {"algorithm": self} | ({} if hook == "on_checkpoint_loaded" else {"metrics_logger": self.metrics})
        make_callback(hook, self.callbacks, getattr(self.config, f"callbacks_{hook}"), kwargs=arguments)

    @property
    def env_steps(self) -> int:
        return self.rounds.env_steps

    def training_step(self) -> None:
        self.rounds.play()

    def step(self) -> dict[str, Any]:
        report = self.rounds.until_report(self.training_step, self.evaluate)
        report[NUM_ENV_STEPS_SAMPLED_LIFETIME] = self.env_steps
        return merge_dicts(report, self.metrics.compile()) if self.metrics.stats else report  # what callbacks logged

    def evaluate(self, *, episodes: int | None = None, test: bool = False) -> dict[str, Any]:
        """Score the current policy; with `test`, on episodes that periodic evaluation never sees."""
        self._call_back("on_evaluate_start")
        evaluation = self.rounds.evaluate(episodes, test)
        self._call_back("on_evaluate_end", evaluation_metrics=evaluation)
        return evaluation

    def team_policy(self) -> Policy:
        """The current policy, as `load_policy` would give it. It shares the algorithm's weights."""
        about = {key: self.plan.record[key] for key in ("algorithm", "env", "team_reward", "team_mean_over")}
        about |= {"agents": self.plan.stage.spec.everyone.agents, "env_steps": self.env_steps}
        about |= {"init_from": self.rounds.origin} if self.rounds.origin else {}
        return Policy(self.rounds.team_actors, about | {"evaluation": self.rounds.evaluation})

    def set_weights(self, weights: dict[str, Any]) -> None:
        """Any part of what `get_weights` gives, for the learners and the runners."""
        check_weights(weights, self.get_weights())
        self.learner_group.set_weights(weights)
        self.env_runner_group.sync_weights(from_worker_or_learner_group=self.learner_group)

    def get_state(self, components: Any = None, **kwargs: Any) -> dict[str, Any]:
        refuse_given(components=components, **kwargs)
        return self._state(replay=True)

    def state_without_replay(self) -> dict[str, Any]:
        """For a caller that saves replay's rows in parts, and puts them back after `set_state`."""
        return self._state(replay=False)

    def _state(self, replay: bool) -> dict[str, Any]:
        return self.rounds.get_state(replay) | {"iteration": self._iteration}

    def set_state(self, state: dict[str, Any]) -> None:
        self.rounds.set_state(upgraded_state(state))
        self._iteration = state["iteration"]

    def get_ctor_args_and_kwargs(self) -> tuple[tuple, dict[str, Any]]:
        """A job outlives Ray's versions better than a pickled config."""
        return ({"job": self.plan.live_record, **self.config.stock_options()},), {"restoring": True}

    def save_to_path(self, path: str | Path | None = None, **kwargs: Any) -> str:
        """A directory for `restore_from_path`, `from_checkpoint` and `load_policy`."""
        directory = _local(path or tempfile.mkdtemp(), **kwargs)
        if (directory / IDENTITY).exists():
            raise InputError(f"{directory} is a run's directory, whose policy this would replace; choose another")
        directory.mkdir(parents=True, exist_ok=True)
        write_checkpoint(directory / CHECKPOINT_FILE, self.get_state())
        self.team_policy().save(directory / FINAL)
        # RLlib's `from_checkpoint` reads these three.
        write_json(directory / "rllib_checkpoint.json", {"type": "Algorithm", "checkpoint_version": "2.1"})
        (directory / "algorithm_state.pkl").touch()
        with atomic_write(directory / self.CLASS_AND_CTOR_ARGS_FILE_NAME) as file:
            ray.cloudpickle.dump({"class": type(self), "ctor_args_and_kwargs": self.get_ctor_args_and_kwargs()}, file)
        return str(directory)

    def restore_from_path(self, path: str | Path, **kwargs: Any) -> None:
        state = read_checkpoint(_local(path, **kwargs) / CHECKPOINT_FILE)
        if is_format_1(state):  # it was built with today's presets for the keys that format 1 lacked
            job = upgraded_job({key: value for key, value in self._asked.to_job().items() if key != "team_mean_over"})
            self.cleanup()
            self.setup(self._asked.copy(copy_frozen=False).job(**job))
        self.set_state(state)
        self._call_back("on_checkpoint_loaded")

    def load_checkpoint(self, checkpoint_dir: str) -> None:
        self.restore_from_path(checkpoint_dir)  # the stock one would call back a second time

    @classmethod
    def from_checkpoint(cls, path: Any, *args: Any, **kwargs: Any) -> Self:
        return super().from_checkpoint(str(_local(path)) if isinstance(path, str | Path) else path, *args, **kwargs)

    @staticmethod
    def _get_env_id_and_creator(env_specifier: Any, config: Any) -> tuple[None, None]:
        return None, None  # the plan builds environments; RLlib would refuse a factory

    def _setup_logdir(self) -> None:
        if self._storage:  # outside Tune, RLlib would leave an empty folder in ~/ray_results
            super()._setup_logdir()


def _local(path: str | Path, filesystem: Any = None, **others: Any) -> Path:
    refuse_given(filesystem=filesystem and not isinstance(filesystem, LocalFileSystem), **others)
    if "://" in str(path):
        raise InputError(f"'{path}' should be a local directory; for storage URIs use `rl-service train --out`")
    return Path(path).expanduser().resolve()
