"""The runners and the learners of one run, in this process or as Ray actors."""

import os
from collections.abc import Sequence
from typing import Any

import ray
from ray.rllib.core.learner.learner_group import LearnerGroup
from ray.rllib.core.learner.training_data import TrainingData
from ray.rllib.env.env_runner_group import EnvRunnerGroup
from ray.rllib.utils.actor_manager import FaultTolerantActorManager

from rl_service.errors import InputError, TrainingError, WorkerLost
from rl_service.rllib.capacity import Reservation, can_grow, check_fits, cluster_nodes
from rl_service.rllib.env_runner import TeamEnvRunner
from rl_service.rllib.learner import INTERFACE_VARIABLES
from rl_service.rllib.module import module_spec
from rl_service.training.rollout import Sample
from rl_service.training.weights import Arrays

RUNNER_RETRIES = 3  # for one request; a runner that dies more often than this is not going to recover
MAX_INLINE_BYTES = 90_000
CAPACITY_CHECK_SECONDS = 300  # long enough for a lost node to be replaced


def results(requests: Sequence[Any], config: Any) -> list[Any]:
    """Wait for remote calls, for as long as the cluster can hold the run. Our own errors keep their messages."""
    while True:
        try:
            return ray.get(list(requests), timeout=CAPACITY_CHECK_SECONDS)
        except ray.exceptions.GetTimeoutError:
            if not can_grow():
                check_fits(config.plan.job.resources.bundles[1:], cluster_nodes())
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, InputError | TrainingError):
                raise error.cause from None
            raise
        except (ray.exceptions.RayActorError, ray.exceptions.ObjectLostError, ray.exceptions.OutOfMemoryError) as error:
            raise WorkerLost(f"A worker was lost ({' '.join(str(error).split())[:200]})") from None


class Runners(EnvRunnerGroup):
    """The local runner samples when there are no remote ones, and always holds the latest actors."""

    def __init__(self, config: Any, reservation: Reservation) -> None:
        """The stock constructor starts Ray even when there are no remote runners."""
        self._remote_config, self._ignore_ray_errors_on_env_runners = config, False
        self._local_env_runner = TeamEnvRunner(config=config, worker_index=0)
        actor = ray.remote(num_cpus=1, max_restarts=-1)(TeamEnvRunner)
        self._arguments = _restartable(config) if config.num_env_runners else None
        self.remote = [
            actor.options(**reservation.of_worker(index)).remote(config=self._arguments, worker_index=1 + index)
            for index in range(config.num_env_runners)
        ]
        self._worker_manager = FaultTolerantActorManager(self.remote, init_id=1)

    def request(self, weights: dict[str, Arrays], env_steps: int) -> list[Any]:
        """Start a round of sampling. Ray replaces a lost runner, and asks it again."""
        if not self.remote:
            return [self.local_env_runner.sample(env_steps=env_steps)]
        return [_retried(runner.sample).remote(weights=weights, env_steps=env_steps) for runner in self.remote]

    def collect(self, requests: list[Any]) -> Sample:
        return Sample.joined(requests if isinstance(requests[0], Sample) else results(requests, self._remote_config))

    def get_states(self) -> list[dict[str, Any]]:
        if not self.remote:
            return [self.local_env_runner.get_state()]
        return results([_retried(runner.get_state).remote() for runner in self.remote], self._remote_config)

    def set_states(self, states: list[dict[str, Any]]) -> None:
        """With another number of runners the copies are dealt anew, and start new episodes."""
        if len(states) != max(len(self.remote), 1):
            states = [{"rollout": None}] * max(len(self.remote), 1)
        if self.remote:
            calls = [_retried(own.set_state).remote(state) for own, state in zip(self.remote, states, strict=True)]
            results(calls, self._remote_config)
        else:
            self.local_env_runner.set_state(states[0])

    def stop(self) -> None:
        self.local_env_runner.stop()
        if self.remote:
            ray.wait([runner.stop.remote() for runner in self.remote], num_returns=len(self.remote), timeout=10)
        self._worker_manager.clear()
        self.remote = []


def _restartable(config: Any) -> Any:
    """Ray moves a large argument to its object store, where a restart finds it only while someone holds on to it."""
    return ray.put(config) if len(ray.cloudpickle.dumps(config)) > MAX_INLINE_BYTES else config


def _retried(method: Any) -> Any:
    return method.options(max_task_retries=RUNNER_RETRIES)


class Learners(LearnerGroup):
    """Remote learners are plain actors: Ray Train's launcher opens a port on every interface."""

    _learner: Any

    def __init__(self, config: Any, reservation: Reservation) -> None:
        self._workers: list[Any] = []
        spec, count = module_spec(config.plan), config.num_learners
        if not count:
            super().__init__(config=config, module_spec=spec)
            return
        self.config, self._learner, self._is_shut_down = config, None, False
        needs = {"num_cpus": config.num_cpus_per_learner, "num_gpus": config.num_gpus_per_learner}
        actor = ray.remote(**needs)(config.learner_class)
        places = (reservation.of_worker(config.num_env_runners + rank) for rank in range(count))
        self._workers = [actor.options(**place).remote(config=config, module_spec=spec) for place in places]
        self._worker_manager = FaultTolerantActorManager(self._workers)

    def start(self) -> None:
        if len(self) > 1:
            host, port = self.first("open_rendezvous")
            named = {name: os.environ[name] for name in INTERFACE_VARIABLES if name in os.environ}
            meetings = [own.meet.remote(host, port, rank, len(self), named) for rank, own in enumerate(self._workers)]
            results(meetings, self.config)
        if self.is_remote:
            self.each("build")

    def each(self, method: str, *args: Any, limit: int | None = None) -> list[Any]:
        if self.is_local:
            return [getattr(self._learner, method)(*args)]
        return results([getattr(worker, method).remote(*args) for worker in self._workers[:limit]], self.config)

    def first(self, method: str) -> Any:
        """All learners are alike, so one speaks for them."""
        return self.each(method, limit=1)[0]

    def learn(self, sample: Sample, env_steps: int, return_weights: bool) -> dict[str, Arrays]:
        """Every learner stores the whole sample, and draws its own part of each batch."""
        data = TrainingData(batches=[sample.fragments])
        if self.is_local:
            return self._learner.update(training_data=data, timesteps=env_steps, return_state=return_weights)
        shared = ray.put(data) if len(self) > 1 else data
        requests = [
            worker.update.remote(training_data=shared, timesteps=env_steps, return_state=return_weights and not rank)
            for rank, worker in enumerate(self._workers)
        ]
        return results(requests, self.config)[0]

    def shutdown(self) -> None:
        if self._workers and ray.is_initialized():
            self._worker_manager.clear()
        self._workers, self._is_shut_down = [], True
