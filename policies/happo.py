"""Heterogeneous-agent proximal policy optimisation (Kuba et al., 2022)."""

from collections.abc import Iterator
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

from rl_service.contract.trajectory import Trajectory
from rl_service.helpers.settings import setting
from rl_service.policies.actors import StochasticActor
from rl_service.policies.mappo import MAPPO, PPOSettings
from rl_service.policies.maths.distributions import ratio
from rl_service.policies.method import Phase
from rl_service.policies.networks.policy import SeparatePolicies


class HAPPOSettings(PPOSettings):
    share_weights: Literal[False] = setting(False, "Each agent has an actor of its own")


class SeparateActor(StochasticActor):
    Network: ClassVar[Any] = SeparatePolicies


class HAPPO(MAPPO):
    """MAPPO whose agents improve one at a time, each allowing for what the earlier ones have changed."""

    Settings, Actor = HAPPOSettings, SeparateActor

    def phases(self) -> list[Phase]:
        s = self.settings
        actors = [
            Phase(f"actor_{agent}", partial(self.agent_loss, agent), [network], s.actor_lr)
            for agent, network in enumerate(self.actor.network.members)
        ]
        return [*actors, Phase("critic", self.critic_loss, [self.critic], s.critic_lr)]

    def passes(self, rows: Trajectory, rng: np.random.Generator) -> Iterator[list[str]]:
        """In a random order, each agent's new-to-old ratio multiplies the later agents' advantage, M."""
        for agent in rng.permutation(self.spec.size):
            yield [f"actor_{agent}"]
            own = rows.of_agent(agent)
            with torch.no_grad():
                log_prob = self.actor.network.members[agent].policy(own).log_prob(own.action)
                rows.extras["advantage"] *= torch.where(own.acting, ratio(log_prob, own.extras["log_prob"]), 1)
        yield ["critic"]

    def agent_loss(self, agent: int, rows: Trajectory) -> Tensor:
        """PPO's clipped objective, with M in place of the advantage."""
        own = rows.of_agent(agent)
        return self.clipped_loss(self.actor.network.members[agent].policy(own), own)
