"""Stochastic policies, for any actions."""

from typing import Any

import torch
from torch import Tensor, nn

from rl_service.contract.specs import TeamSpec
from rl_service.contract.trajectory import Trajectory
from rl_service.policies.maths.distributions import policy_over
from rl_service.policies.networks.agent import AgentNetwork, HistorySettings
from rl_service.policies.networks.recurrent import Carry

INITIAL_LOG_SCALE = -0.5


class PolicyNetwork(nn.Module):
    """Gives a distribution's statistics: logits and means, followed by log-scales that no observation affects."""

    def __init__(self, spec: TeamSpec, settings: HistorySettings, memory: str, alone: bool = False) -> None:
        super().__init__()
        self.layout = spec.actions
        self.body = AgentNetwork(spec, settings, settings.actor_width, memory, alone)
        self.carry_sizes = self.body.carry_sizes
        if self.layout.dials:
            sets = 1 if settings.share_weights or alone else spec.size
            self.log_scale = nn.Parameter(torch.full((sets, self.layout.dials), INITIAL_LOG_SCALE))

    def forward(self, observation: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        output, carry = self.body(observation, carry)
        return self._statistics(output), carry

    def unroll(self, rows: Trajectory) -> Tensor:
        return self._statistics(self.body.unroll(rows))

    def _statistics(self, output: Tensor) -> Tensor:
        if not self.layout.dials:
            return output
        log_scale = self.log_scale.view(-1, *[1] * (output.ndim - 2), self.layout.dials)
        return torch.cat([output, log_scale.expand(*output.shape[:-1], -1)], -1)

    def distribution(self, statistics: Tensor, mask: Tensor) -> Any:
        if not self.layout.dials:
            return policy_over(self.layout, statistics, None, mask)
        centre, log_scale = statistics.split([self.layout.size, self.layout.dials], -1)
        return policy_over(self.layout, centre, log_scale.exp(), mask)

    def policy(self, rows: Trajectory) -> Any:
        """The distribution on every row."""
        return self.distribution(self.unroll(rows), rows.action_mask)


class SeparatePolicies(nn.Module):
    """A whole `PolicyNetwork` for each agent, so that one can be trained without the others."""

    def __init__(self, spec: TeamSpec, settings: HistorySettings, memory: str) -> None:
        super().__init__()
        members = [PolicyNetwork(spec, settings, memory, alone=True) for _ in spec.agents]
        self.members: Any = nn.ModuleList(members)
        self.carry_sizes = members[0].carry_sizes

    def forward(self, observation: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        outputs = [
            member(observation[agent, None], {name: values[agent, None] for name, values in carry.items()})
            for agent, member in enumerate(self.members)
        ]
        statistics, carries = zip(*outputs, strict=True)
        return torch.cat(statistics), {name: torch.cat([own[name] for own in carries]) for name in carries[0]}

    def distribution(self, statistics: Tensor, mask: Tensor) -> Any:
        return self.members[0].distribution(statistics, mask)
