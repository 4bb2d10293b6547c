"""QTRAN-base (Son et al., 2019): an unrestricted joint Q, and utilities constrained to share its best action."""

import torch
from torch import Tensor

from rl_service.contract.actions import CHOICE_KINDS
from rl_service.contract.specs import TeamSpec
from rl_service.contract.trajectory import Trajectory, joint
from rl_service.helpers.settings import setting
from rl_service.policies.actors import DeterministicActor
from rl_service.policies.maths.distributions import pick
from rl_service.policies.maths.returns import masked_mean
from rl_service.policies.method import Method, Phase
from rl_service.policies.networks.layers import MLP
from rl_service.policies.qmix import QLearningSettings


class QTRANSettings(QLearningSettings):
    critic_width: int = setting(64, "Units in each hidden layer of the joint Q and of V", ge=1, le=16384)
    opt_weight: float = setting(1.0, "Weight of the constraint at the greedy joint action", ge=0)
    nopt_weight: float = setting(0.1, "Weight of the constraint at the replayed joint action", ge=0)


class QTRAN(Method):
    """Value factorisation that needs neither additivity nor monotonicity."""

    Settings = QTRANSettings
    action_kinds = CHOICE_KINDS

    def __init__(self, spec: TeamSpec, settings: QTRANSettings) -> None:
        super().__init__(spec, settings)
        self.actor = DeterministicActor(spec, settings)
        state, actions = spec.global_state_size, spec.size * spec.action_size
        self.joint_q, self.correction = (  # Q(s, joint action) and V(s)
            MLP(inputs, settings.critic_width, 1, depth=settings.depth).styled(settings)
            for inputs in ([state, actions], [state])
        )
        self.target_joint_q = self.target_of(self.joint_q)

    def phases(self) -> list[Phase]:
        s = self.settings
        return [Phase("critic", self.loss, [self.actor, self.joint_q, self.correction], s.lr, optimiser=s.optimiser)]

    def loss(self, batch: Trajectory) -> Tensor:
        """L_td + λ_opt L_opt + λ_nopt L_nopt. Both constraints hold the joint Q fixed."""
        s, valid, state = self.settings, batch.now.valid, batch.global_state
        utilities = self.actor.utilities(batch)
        greedy = self.actor.greedy(utilities.detach(), batch.action_mask)

        def joint_value(network: MLP, action: Tensor) -> Tensor:
            return network(state, joint(self.actor.as_vector(action))).squeeze((0, -1))

        with torch.no_grad():
            next_value = joint_value(self.target_joint_q, greedy)[1:]
            target = self.returns(batch, batch.now.team_reward, next_value, s.td_lambda)
            greedy_value = joint_value(self.joint_q, greedy)
        value, correction = joint_value(self.joint_q, batch.action), self.correction(state).squeeze((0, -1))
        optimal_gap = pick(utilities, greedy).sum(0) - greedy_value + correction
        other_gap = (pick(utilities, batch.action).sum(0) - value.detach() + correction).clamp_max(0)
        constraints = 0.5 * (s.opt_weight * optimal_gap.square() + s.nopt_weight * other_gap.square())
        return self.td_loss(value[:-1], target, valid) + masked_mean(constraints[:-1], valid)
