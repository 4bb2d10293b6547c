"""The Learner: holds every learning team's replay, networks and optimisers."""

import os
import socket
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

import ray
import torch
import torch.distributed
from ray.rllib.core import COMPONENT_RL_MODULE
from ray.rllib.core.learner.torch.torch_learner import TorchLearner

from rl_service.errors import WorkerLost
from rl_service.jobs.plan import Plan, check_learner_machine
from rl_service.rllib.cluster import interface_with
from rl_service.rllib.module import module_ids
from rl_service.training.randomness import CPU, Purpose, stream
from rl_service.training.tape.substitutes import use_threads
from rl_service.training.trainer import Share, Trainer
from rl_service.training.weights import Arrays, to_arrays

PEER_TIMEOUT = timedelta(minutes=5)
INTERFACE_VARIABLES = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")


class TeamLearner(TorchLearner):
    """Stock RLlib's DDP wrapper silently diverges when losses call submodules, so gradients are averaged by hand.

    Learners need no first broadcast: the job's seed gives them all the same weights.
    """

    share = Share()

    def build(self) -> None:
        self.plan: Plan = self.config.plan
        check_learner_machine(self.plan)
        use_threads(self.plan.job.resources.threads)
        self._device = torch.device("cuda", torch.cuda.current_device()) if self.config.num_gpus_per_learner else CPU
        self._module = self._module_spec.build()
        self.trainers: dict[str, Trainer] = {}
        for team, module_id in module_ids(self.plan).items():
            seed = stream(self.plan.job.seed, Purpose.LEARNING, self.plan.learning[team].team.slots[0])
            method, compact = self._module[module_id].method, self.plan.stage.spec.compact
            self.trainers[team] = Trainer(method, seed, compact, self._device, self.share)
        self._is_built = True

    def open_rendezvous(self) -> tuple[str, int]:
        """Where the learners will meet. Left to itself, torch would listen on every interface."""
        self._listener = socket.create_server((ray.util.get_node_ip_address(), 0))
        return self._listener.getsockname()[:2]

    def meet(self, host: str, port: int, rank: int, learners: int, interfaces: Mapping[str, str]) -> None:
        """Unless the driver's `interfaces` or this node name one, peers talk on the network that Ray itself uses."""
        if own := interface_with(ray.util.get_node_ip_address()):
            for name in INTERFACE_VARIABLES:
                os.environ.setdefault(name, own)
        os.environ.update(interfaces)
        listener = None if rank else self._listener.detach()
        store = torch.distributed.TCPStore(host, port, learners, not rank, PEER_TIMEOUT, master_listen_fd=listener)
        backend = "nccl" if self.config.num_gpus_per_learner == 1 else "gloo"  # NCCL cannot share a GPU
        torch.distributed.init_process_group(backend, store=store, rank=rank, world_size=learners, timeout=PEER_TIMEOUT)
        self.share = Share(rank, learners, _average)

    def update(
        self, *, training_data: Any, timesteps: int, return_state: bool = False, **kwargs: Any
    ) -> dict[str, Any]:
        """Store each team's fragment and make the updates that are due. `return_state` asks for the actors."""
        for team, fragment in training_data.batches[0].items():
            self.trainers[team].learn(fragment, timesteps)
        return self.actor_weights() if return_state else {}

    def compute_loss_for_module(self, *, module_id: str, batch: Any, **kwargs: Any) -> torch.Tensor:
        """The sum of the phases' losses on a `Trajectory`, for inspection. `update` steps each phase on its own."""
        return torch.stack([phase.loss(batch) for phase in self.module[module_id].method.phases()]).sum()

    def actor_weights(self) -> dict[str, Arrays]:
        return {team: to_arrays(trainer.method.actor.state_dict()) for team, trainer in self.trainers.items()}

    def report(self) -> dict[str, Any]:
        """Losses and diagnostics since the last report, by team."""
        return {team: own.report() for team, own in self.trainers.items()}

    def get_state(self, components: Any = None, **kwargs: Any) -> dict[str, Any]:
        if components:  # RLlib's `get_weights`
            return {COMPONENT_RL_MODULE: self.module.get_state()}
        return {team: trainer.get_state() for team, trainer in self.trainers.items()}

    def set_state(self, state: dict[str, Any]) -> None:
        for team, trainer in self.trainers.items():
            trainer.set_state(state[team])


def _average(gradient: torch.Tensor) -> None:
    try:
        torch.distributed.all_reduce(gradient)
    except RuntimeError:
        raise WorkerLost("A learner stopped answering") from None
    gradient /= torch.distributed.get_world_size()
