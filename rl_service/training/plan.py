"""A run with every setting decided. It is all that runners, learners and checkpoints are given."""

from dataclasses import dataclass, field
from typing import Any

import torch

from rl_service.helpers.errors import InputError
from rl_service.helpers.memory import memory_limit
from rl_service.policies.actors import Actor
from rl_service.policies.method import Method, OffPolicySettings
from rl_service.training.evaluation import Opponents
from rl_service.training.randomness import Purpose, TorchRandomness, stream
from rl_service.training.replay import bytes_per_step
from rl_service.training.resources import Resources
from rl_service.training.rollout import example_fragment
from rl_service.training.self_play import learning_seats
from rl_service.training.stage import Stage
from rl_service.training.teams import Team
from rl_service.training.weights import Arrays


@dataclass(frozen=True)
class Learning:
    """How one team learns."""

    team: Team
    algorithm: str
    method_class: type[Method]
    settings: Any
    seats: int = 1  # teams that it plays

    @property
    def columns(self) -> int:
        """The sequences in each of its fragments."""
        return int(learning_seats(self.seats, range(self.settings.num_envs)).sum())

    def build(self, seed: int) -> Method:
        with TorchRandomness(stream(seed, Purpose.WEIGHTS, self.team.slots[0])).active():
            method = self.method_class(self.team.spec, self.settings)
        if self.settings.normalise_observations:
            method.actor.normalise_inputs()
        return method

    def replay_bytes(self, compact: bool) -> int:
        if not isinstance(self.settings, OffPolicySettings):
            return 0
        return self.settings.replay_size * bytes_per_step(example_fragment(self.build(0).actor), compact)


@dataclass(frozen=True)
class Start:
    """What `init_from` gave. A run that is resumed needs none of it, so a `problem` is not raised until one begins."""

    weights: dict[str, Arrays] = field(default_factory=dict)  # by team, parts of its method's `state_dict`
    origin: dict[str, Any] | None = None  # for the record
    problem: str = ""

    def check(self) -> None:
        if self.problem:
            raise InputError(self.problem)


@dataclass(frozen=True)
class Plan:
    stage: Stage
    learning: dict[str, Learning]  # by team, the scored one first
    frozen: dict[str, Actor]
    scripted: dict[str, Actor]
    opponents: Opponents  # of self-play's evaluation
    start: Start
    seed: int
    resources: Resources
    replay_bytes: int  # in each learner, once full
    steps: int
    evaluate_every: int
    episodes: int
    periodic_episodes: int
    record: dict[str, Any]  # the resolved job as plain data, to be stored: planning it again gives this plan
    fingerprint: dict[str, str]  # what the task rests on beside that

    @property
    def scored(self) -> Learning:
        return self.learning[self.stage.teams[0].name]

    @property
    def live_record(self) -> dict[str, Any]:
        """With the objects that were passed from Python, which `record` can only name."""
        return self.record | {"env": self.stage.make_env.env, "env_config": dict(self.stage.make_env.config)}

    def check_resources(self, here: bool = True) -> None:
        """Refuse numbers of workers that cannot share it; or, if it is to run `here`, this machine."""
        if self.resources.env_runners > (copies := self.scored.settings.num_envs):
            raise InputError(f"resources.env_runners: {copies} copies need no more runners; raise training.num_envs")
        if self.resources.learners > (batch := min(each.settings.smallest_batch for each in self.learning.values())):
            raise InputError(f"resources.learners: a batch of {batch} cannot be split so finely")
        if here and not self.resources.learners:
            self.check_learner_machine()

    def check_learner_machine(self) -> None:
        memories: dict[str, float] = {"this machine": memory_limit()}  # checkpoints pass through it on any device
        if share := self.resources.learner_gpus:
            if not torch.cuda.is_available():
                raise InputError("resources.gpus, resources.device: PyTorch finds no CUDA device here")
            memories["the learner's share of its GPU"] = share * torch.cuda.get_device_properties().total_memory
        for holder, memory in memories.items():
            if self.replay_bytes > memory:
                raise InputError(
                    f"training.replay_size: replay would take {self.replay_bytes / 1e9:,.1f} GB, and {holder} has "
                    f"{memory / 1e9:,.1f} GB; lower it"
                )
