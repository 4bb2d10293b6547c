"""Parallelised Q-network (Gallici et al., 2024), in its form for teams, PQN-VDN."""

from dataclasses import replace

import torch
from torch import Tensor

from rl_service.contract.actions import CHOICE_KINDS
from rl_service.contract.specs import TeamSpec
from rl_service.contract.trajectory import Trajectory
from rl_service.helpers.settings import setting
from rl_service.policies.actors import DeterministicActor, ExplorationSettings
from rl_service.policies.maths.distributions import pick
from rl_service.policies.maths.returns import masked_mean
from rl_service.policies.method import Method, Phase
from rl_service.policies.networks.agent import HistorySettings
from rl_service.policies.settings import OnPolicySettings


class PQNSettings(ExplorationSettings, HistorySettings, OnPolicySettings):
    lr: float = setting(1e-3, "Learning rate", gt=0)
    td_lambda: float = setting(0.85, "λ of the Q(λ) targets", ge=0, le=1)
    layer_norm: bool = setting(True, "Normalise each hidden layer, which stands in for a target network")


class ValueNotingActor(DeterministicActor):
    """Notes max_a Q_i as it explores, so that the targets need no second pass over the rollout."""

    def notes(self, output: Tensor, greedy: Tensor) -> dict[str, Tensor]:
        return {"best_value": self.spec.actions.averaging(pick(output, greedy))}


class PQN(Method):
    """Q(λ) on fresh rollouts from many copies, with neither replay nor a target network."""

    Settings = PQNSettings
    action_kinds = CHOICE_KINDS
    searched = ("lr", "gamma", "td_lambda", "exploration_end")

    def __init__(self, spec: TeamSpec, settings: PQNSettings) -> None:
        super().__init__(spec, settings)
        self.actor = ValueNotingActor(spec, settings)

    def phases(self) -> list[Phase]:
        return [Phase("critic", self.critic_loss, [self.actor], self.settings.lr)]

    def prepare(self, rollout: Trajectory) -> Trajectory:
        """The λ-returns, on the sum of the living agents' best values. The last row has not been acted on yet."""
        rows, last = rollout.now, rollout.map(lambda values, time: values.narrow(time, -1, 1))
        utilities = self.actor.utilities(last)
        last_best = pick(utilities, self.actor.greedy(utilities, last.action_mask))
        next_value = torch.cat([(rows.extras["best_value"] * rows.alive)[:, 1:], last_best], 1).sum(0)
        target = self.returns(rollout, rows.team_reward, next_value, self.settings.td_lambda)
        return replace(rows, extras={"target": target[None]})

    def critic_loss(self, rows: Trajectory) -> Tensor:
        value = pick(self.actor.utilities(rows), rows.action).sum(0)
        error = rows.extras["target"][0] - value
        self.record("critic/value", value, rows.valid)
        self.record("critic/td_error", error, rows.valid, torch.abs)
        return masked_mean(0.5 * error.square(), rows.valid)
