"""QTRAN-base (Son et al., 2019): an unrestricted joint Q, and utilities constrained to share its best action."""

import torch
from torch import Tensor, nn

from rl_service.contract.actions import CHOICE_KINDS
from rl_service.contract.specs import TeamSpec
from rl_service.contract.trajectory import Trajectory, joint
from rl_service.helpers.settings import setting
from rl_service.policies.actors import DeterministicActor
from rl_service.policies.maths.distributions import pick
from rl_service.policies.maths.returns import masked_mean
from rl_service.policies.method import Method, Phase
from rl_service.policies.networks.choice import StateEncoder
from rl_service.policies.networks.layers import MLP
from rl_service.policies.qmix import QLearningSettings


class QTRANSettings(QLearningSettings):
    critic_width: int = setting(64, "Units in each hidden layer of the joint Q and of V", ge=1, le=16384)
    opt_weight: float = setting(1.0, "Weight of the constraint at the greedy joint action", ge=0)
    nopt_weight: float = setting(0.1, "Weight of the constraint at the replayed joint action", ge=0)
    shared_features: bool = setting(True, "The joint Q and V read the agents' last hidden layers, as the authors' do")


class QTRAN(Method):
    """Value factorisation that needs neither additivity nor monotonicity."""

    Settings = QTRANSettings
    action_kinds = CHOICE_KINDS
    searched = ("lr", "tau", "gamma", "td_lambda", "nopt_weight")

    def __init__(self, spec: TeamSpec, s: QTRANSettings) -> None:
        super().__init__(spec, s)
        self.actor, self.state = DeterministicActor(spec, s), StateEncoder(spec, s)
        state, action, shared = self.state.size, self.actor.network.encoder.action_size, s.shared_features
        q_inputs, v_inputs = [state, spec.size * action, *[s.critic_width] * shared], [state, *[s.actor_width] * shared]
        self.joint_q, self.correction = (  # Q(s, joint action) and V(s)
            MLP(inputs, s.critic_width, 1, depth=s.depth).styled(s) for inputs in (q_inputs, v_inputs)
        )
        self.key = MLP([s.actor_width, action], s.critic_width, s.critic_width, depth=1) if shared else nn.Identity()
        self.target_joint_q = self.target_of(self.joint_q)
        self.target_state, self.target_key = self.target_of(self.state), self.target_of(self.key)
        self.target_network = self.target_of(self.actor.network) if shared else None

    def phases(self) -> list[Phase]:
        trains = [self.actor, self.joint_q, self.correction, self.state, self.key]
        return [Phase("critic", self.loss, trains, self.settings.lr)]

    def loss(self, batch: Trajectory) -> Tensor:
        """L_td + λ_opt L_opt + λ_nopt L_nopt. Both constraints hold the joint Q fixed."""
        s, valid, alive, state = self.settings, batch.now.valid, batch.alive[..., None], self.state(batch)
        encoded, hidden, output = self.actor.network.unroll_in_parts(batch)
        utilities = self.spec.actions.averaging(output) * alive
        greedy = self.actor.greedy(utilities.detach(), batch.action_mask)

        def joint_value(action: Tensor, joint_q: MLP, key: nn.Module, state: Tensor, hidden: Tensor) -> Tensor:
            """With shared features, it also reads the mean of keys made from each agent's hidden layer and action."""
            action = self.actor.network.encoder.action(self.actor.as_vector(action), encoded)
            keys = [(key(hidden, action) * alive).mean(0, keepdim=True)] if s.shared_features else []
            return joint_q(state, joint(action), *keys).squeeze((0, -1))

        online = self.joint_q, self.key, state, hidden
        with torch.no_grad():
            slow = self.target_network.unroll_in_parts(batch)[1] if self.target_network else hidden
            next_value = joint_value(greedy, self.target_joint_q, self.target_key, self.target_state(batch), slow)[1:]
            target = self.returns(batch, batch.now.team_reward, next_value, s.td_lambda)
            greedy_value = joint_value(greedy, *online)
        pooled = [(hidden * alive).mean(0, keepdim=True)] if s.shared_features else []
        value, correction = joint_value(batch.action, *online), self.correction(state, *pooled).squeeze((0, -1))
        optimal_gap = pick(utilities, greedy).sum(0) - greedy_value + correction
        other_gap = (pick(utilities, batch.action).sum(0) - value.detach() + correction).clamp_max(0)
        constraints = 0.5 * (s.opt_weight * optimal_gap.square() + s.nopt_weight * other_gap.square())
        return self.td_loss(value[:-1], target, valid) + masked_mean(constraints[:-1], valid)
