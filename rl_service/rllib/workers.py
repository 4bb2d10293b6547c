"""The two halves of a round, as RLlib's EnvRunner and Learner."""

import os
import socket
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

import ray
import torch
import torch.distributed
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core import COMPONENT_RL_MODULE
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.utils.checkpoints import Checkpointable

from rl_service.helpers.errors import WorkerLost
from rl_service.rllib.cluster import interface_with
from rl_service.rllib.module import module_ids, module_spec
from rl_service.training.halves import Learner, Runner
from rl_service.training.optimiser import Share
from rl_service.training.plan import Plan
from rl_service.training.tape.lanes import use_threads

PEER_TIMEOUT = timedelta(minutes=5)
INTERFACE_VARIABLES = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")


class StateByComponent:
    """RLlib's form of a half's state: its weights and, unless only those are asked for, its snapshot."""

    def get_state(self: Any, components: Any = None, **kwargs: Any) -> dict[str, Any]:
        weights = self.module.get_state(self._get_subcomponents(COMPONENT_RL_MODULE, components), **kwargs)
        return {COMPONENT_RL_MODULE: weights} | ({} if components else {"snapshot": self.snapshot()})

    def set_state(self: Any, state: dict[str, Any]) -> None:
        if "snapshot" in state:
            self.resume(state["snapshot"])
        self.module.set_state(state.get(COMPONENT_RL_MODULE, {}))


class TeamEnvRunner(StateByComponent, Runner, EnvRunner, Checkpointable):
    def __init__(self, plan: Plan, worker_index: int = 0, module: Any = None) -> None:
        EnvRunner.__init__(self, config=AlgorithmConfig(), worker_index=worker_index)
        if worker_index:
            use_threads(1)
        self.module = module or module_spec(plan, inference_only=True).build()
        actors = {team: self.module[key].actor for team, key in module_ids(plan).items()}
        Runner.__init__(self, plan, actors, max(worker_index - 1, 0))

    def get_spaces(self) -> dict[str, Any]:
        return {key: (module.observation_space, module.action_space) for key, module in self.module.items()}

    def assert_healthy(self) -> None:
        assert self.actors

    def get_metrics(self) -> dict[str, Any]:
        return {}  # episode scores travel with each sample

    def get_ctor_args_and_kwargs(self) -> tuple[tuple, dict[str, Any]]:
        return (self.plan, self.worker_index), {}


class TeamLearner(StateByComponent, Learner, TorchLearner):
    """Stock RLlib's DDP wrapper silently diverges when losses call submodules, so gradients are averaged by hand."""

    def __init__(self, plan: Plan) -> None:
        TorchLearner.__init__(self, config=AlgorithmConfig(), module_spec=module_spec(plan))
        self.plan, self.share, self._module = plan, Share(), self._module_spec.build()

    def build(self) -> None:
        methods = {team: self.module[key].method for team, key in module_ids(self.plan).items()}
        Learner.__init__(self, self.plan, methods, self.share)
        self._is_built = True

    def open_rendezvous(self) -> tuple[str, int]:
        """Where the learners will meet. Left to itself, torch would listen on every interface."""
        self._listener = socket.create_server((ray.util.get_node_ip_address(), 0))
        return self._listener.getsockname()[:2]

    def meet(self, host: str, port: int, rank: int, interfaces: Mapping[str, str]) -> None:
        """Unless the driver's `interfaces` or this node name one, peers talk on the network that Ray itself uses."""
        if rays := interface_with(ray.util.get_node_ip_address()):
            for name in INTERFACE_VARIABLES:
                os.environ.setdefault(name, rays)
        os.environ.update(interfaces)
        listener, learners = None if rank else self._listener.detach(), self.plan.resources.learners
        store = torch.distributed.TCPStore(host, port, learners, not rank, PEER_TIMEOUT, master_listen_fd=listener)
        backend = "nccl" if self.plan.resources.learner_gpus == 1 else "gloo"  # NCCL cannot share a GPU
        torch.distributed.init_process_group(backend, store=store, rank=rank, world_size=learners, timeout=PEER_TIMEOUT)
        self.share = Share(rank, learners, _average)

    def compute_loss_for_module(self, *, module_id: str, batch: Any, **kwargs: Any) -> torch.Tensor:
        """The sum of the phases' losses on a `Trajectory`, for inspection. `learn` steps each phase on its own."""
        return torch.stack([phase.loss(batch) for phase in self.module[module_id].method.phases()]).sum()


def _average(gradient: torch.Tensor) -> None:
    try:
        torch.distributed.all_reduce(gradient)
    except RuntimeError:
        raise WorkerLost("A learner stopped answering") from None
    gradient /= torch.distributed.get_world_size()
