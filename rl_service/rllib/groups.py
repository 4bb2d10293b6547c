"""Places the runners and the learners of one run, in this process or as Ray actors."""

import os
from dataclasses import dataclass
from typing import Any

import ray
from ray.rllib.core import COMPONENT_RL_MODULE
from ray.rllib.core.learner.learner_group import LearnerGroup
from ray.rllib.env.env_runner_group import EnvRunnerGroup
from ray.rllib.utils.actor_manager import FaultTolerantActorManager

from rl_service.helpers.errors import InputError, TrainingError, WorkerLost
from rl_service.rllib.capacity import Reservation, can_grow, check_fits, cluster_nodes
from rl_service.rllib.workers import INTERFACE_VARIABLES, TeamEnvRunner, TeamLearner
from rl_service.training.plan import Plan
from rl_service.training.rounds import Workers

RUNNER_RETRIES = 3  # for one request; a runner that dies more often than this is not going to recover
MAX_INLINE_BYTES = 90_000
CAPACITY_CHECK_SECONDS = 300  # long enough for a lost node to be replaced


@dataclass
class RayWorkers(Workers):
    plan: Plan

    def ask(self, member: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        return getattr(member, method).remote(*args, **kwargs)

    def ask_all(self, method: str, *args: Any, **kwargs: Any) -> list[Any]:
        """The first argument, which may be large, is sent once."""
        shared = [ray.put(args[0]), *args[1:]] if args and len(self.members) > 1 else args
        return super().ask_all(method, *shared, **kwargs)

    def wait(self, calls: list[Any]) -> list[Any]:
        """For as long as the cluster can hold the run. Our own errors keep their messages."""
        faults = ray.exceptions
        while True:
            try:
                return ray.get(calls, timeout=CAPACITY_CHECK_SECONDS)
            except faults.GetTimeoutError:
                if not can_grow():
                    check_fits(self.plan.resources.bundles[1:], cluster_nodes())
            except faults.RayTaskError as error:
                if isinstance(error.cause, InputError | TrainingError):
                    raise error.cause from None
                raise
            except (faults.RayActorError, faults.ObjectLostError, faults.OutOfMemoryError) as error:
                text = str(error).strip()
                cause = text.splitlines()[-1] if "creation task" in text else " ".join(text.split())
                raise WorkerLost(f"A worker was lost ({cause[:200]})") from None


class Runners(EnvRunnerGroup):
    """The local runner samples when there are no remote ones, and always holds the latest actors."""

    def __init__(self, plan: Plan, reservation: Reservation, module: Any = None) -> None:
        """The stock constructor starts Ray even when there are no remote runners."""
        self._local_env_runner, count = TeamEnvRunner(plan, module=module), plan.resources.env_runners
        self._remote_config, self._ignore_ray_errors_on_env_runners = self.local_env_runner.config, False
        actor = ray.remote(num_cpus=1, max_restarts=-1, max_task_retries=RUNNER_RETRIES)(TeamEnvRunner)
        # Ray moves a large argument to its object store, where a restart finds it only while someone holds on to it.
        self._plan = ray.put(plan) if count and len(ray.cloudpickle.dumps(plan)) > MAX_INLINE_BYTES else plan
        self.remote = [actor.options(**reservation.of_worker(at)).remote(self._plan, 1 + at) for at in range(count)]
        self._worker_manager = FaultTolerantActorManager(self.remote, init_id=1)
        self.workers = RayWorkers(self.remote, plan) if count else Workers([self.local_env_runner])

    def sync_weights(self, policies: Any = None, from_worker_or_learner_group: Any = None, **kwargs: Any) -> None:
        """The stock one starts Ray, and skips a busy runner."""
        source = from_worker_or_learner_group or self.local_env_runner
        weights = source.get_weights() if isinstance(source, Learners) else source.module.get_state()
        state = {COMPONENT_RL_MODULE: {key: weights[key] for key in policies or weights}}
        self.local_env_runner.set_state(state)
        self.workers.each("set_state", state)

    def stop(self) -> None:
        self.local_env_runner.stop()
        if self.remote:
            ray.wait([runner.stop.remote() for runner in self.remote], num_returns=len(self.remote), timeout=10)
        self._worker_manager.clear()
        self.remote = []


class Learners(LearnerGroup):
    """Remote learners are plain actors: Ray Train's launcher opens a port on every interface."""

    def __init__(self, plan: Plan, reservation: Reservation, config: Any) -> None:
        resources, self.config, self._is_shut_down = plan.resources, config, False
        self._learner: Any = None if resources.learners else TeamLearner(plan)
        actor = ray.remote(num_cpus=resources.threads, num_gpus=resources.learner_gpus)(TeamLearner)
        bundles = range(resources.env_runners, resources.env_runners + resources.learners)
        self._workers = [actor.options(**reservation.of_worker(at)).remote(plan) for at in bundles]
        self._worker_manager = FaultTolerantActorManager(self._workers)
        self.workers = RayWorkers(self._workers, plan) if self._workers else Workers([self._learner])

    def start(self) -> None:
        if len(self._workers) > 1:
            host, port = self.workers.first("open_rendezvous")
            named = {name: os.environ[name] for name in INTERFACE_VARIABLES if name in os.environ}
            self.workers.wait([peer.meet.remote(host, port, rank, named) for rank, peer in enumerate(self._workers)])
        self.workers.each("build")

    def shutdown(self) -> None:
        if self._workers and ray.is_initialized():
            self._worker_manager.clear()
        self._workers, self._is_shut_down = [], True
