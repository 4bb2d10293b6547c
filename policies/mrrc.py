"""MRRC: multi-agent reinforcement learning with rectification (Yu et al., 2023), and its two ablations.

π is the cooperative policy and π̂ the individual one. Eq. 5–8 cannot be optimised as printed; docs/papers.md
gives the reading used here.
"""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from rl_service.contract.actions import CHOICE_KINDS
from rl_service.contract.specs import TeamSpec
from rl_service.contract.trajectory import Trajectory
from rl_service.helpers.settings import Settings, setting
from rl_service.policies.actors import ExplorationSettings, PairedActor, StochasticActor
from rl_service.policies.maths.distributions import Categorical, as_weights, by_branch, pick, ratio
from rl_service.policies.maths.returns import clipped_surrogate, masked_mean, ramp
from rl_service.policies.method import ActorCritic, Phase
from rl_service.policies.networks.agent import CRITIC_MEMORY, AgentNetwork, HistorySettings
from rl_service.policies.networks.critics import CriticSettings
from rl_service.policies.networks.mixers import HypernetworkSettings
from rl_service.policies.networks.policy import PolicyNetwork
from rl_service.policies.networks.team_critics import CounterfactualCritic, MixedCritic, TeamValues
from rl_service.policies.settings import EntropySettings, WindowSettings


class CooperativeSettings(EntropySettings, ExplorationSettings, CriticSettings, HistorySettings, WindowSettings):
    entropy_weight: float = setting(0.3, "η, the weight of each policy's entropy", ge=0)
    advantage_floor: float = setting(0.01, "Added to the spread of action values, before they are divided by it", gt=0)
    output_penalty: float = setting(
        0.0, "Not in the paper: cost of squared logits, which keeps them from saturating", ge=0
    )


class RectificationSettings(Settings):
    similarity_start: float = setting(3.0, "First x: how far the ratio δ of the two policies may leave 1", gt=0)
    similarity_end: float = setting(0.2, "Last x", gt=0)
    kl_weight: float = setting(1.0, "The largest value of α and β, the weights of the two KL terms", ge=0)
    handover: float = setting(0.5, "Share of schedule_steps over which the cooperative policy takes the lead", gt=0)
    conversion: bool = setting(True, "Weigh the two surrogates by Eq. 8; if false, both weigh 1")


class NoIRRSettings(HypernetworkSettings, CooperativeSettings):
    pass


class NoMNRSettings(RectificationSettings, CooperativeSettings):
    pass


class MRRCSettings(RectificationSettings, NoIRRSettings):
    pass


def in_spreads(values: Tensor, policy: Categorical, floor: float) -> Tensor:
    """Divided by the standard deviation over each branch's available options, plus `floor`."""
    options, mask = by_branch(values, policy.branches), by_branch(policy.mask, policy.branches)
    share = as_weights(mask) / mask.sum(-1, keepdim=True)
    centred = options - (options * share).sum(-1, keepdim=True)
    return (options / ((centred.square() * share).sum(-1, keepdim=True).sqrt() + floor)).reshape(values.shape)


def surrogate(policy: Categorical, reference: Categorical, values: Tensor, limit: Tensor) -> Tensor:
    """The δ-weighted terms of Eq. 6 and 7: the clipped gain of `policy` over `reference`, summed over actions."""
    advantage = reference.advantages(values)
    return reference.expectation(clipped_surrogate(ratio(policy.log_probs, reference.log_probs), advantage, limit))


def conversion_weights(conversion: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
    """Eq. 8: the weights of the individual and the cooperative surrogate, from C_t [T, B]; each has mean 1."""
    change = pad(conversion * valid, (0, 0, 1, -1)) - conversion  # C_{t−1} − C_t
    gained = conversion >= 0

    def normalised(weight: Tensor) -> Tensor:
        weight = weight.clamp_min(0) + 1e-3
        return weight / masked_mean(weight, valid).clamp_min(1e-3)

    return normalised(torch.where(gained, conversion, change)), normalised(torch.where(gained, change, -conversion))


class MRRCNoIRR(ActorCritic):
    """MRRC without individual reward rectification: the cooperative policy and the linear mixer alone."""

    Settings: ClassVar[type[CooperativeSettings]] = NoIRRSettings
    Actor: ClassVar[type[StochasticActor]] = StochasticActor
    Critic: ClassVar[type[nn.Module]] = MixedCritic
    action_kinds = CHOICE_KINDS
    searched = ("actor_lr", "critic_lr", "gamma", "td_lambda", "entropy_weight")

    def __init__(self, spec: TeamSpec, settings: CooperativeSettings) -> None:
        super().__init__(spec, settings)
        self.actor, self.critic = self.Actor(spec, settings), self.Critic(spec, settings)
        self.target_cooperative, self.target_critic = self.target_of(self.cooperative), self.target_of(self.critic)

    @property
    def cooperative(self) -> PolicyNetwork:
        return self.actor.network

    def successors(self, batch: Trajectory) -> tuple[Trajectory, int]:
        """The rows that target networks read, and where `batch.next` begins in them. Only a memory needs the first."""
        return (batch, 1) if self.settings.recurrent else (batch.next, 0)

    def critic_loss(self, batch: Trajectory) -> Tensor:
        """Eq. 10, bootstrapping from the target policy's greedy actions."""
        later, first = self.successors(batch)
        with torch.no_grad():
            greedy = self.actor.as_vector(self.target_cooperative.policy(later).mode())
            next_value = self.target_critic(later, greedy).total(greedy).mean(0)[first:]
            target = self.returns(batch, batch.now.team_reward, next_value, self.settings.td_lambda)
        taken = self.actor.as_vector(batch.now.action)
        value = self.critic(batch.now, taken).total(taken)
        return self.td_loss(value, target, batch.now.valid)

    def team_objective(self, batch: Trajectory, policy: Categorical) -> tuple[Tensor, TeamValues, Tensor]:
        """Eq. 11–12 with an entropy bonus, per agent; also the critic's values, as they are and standardised."""
        choice = policy.straight_through()
        with torch.no_grad():
            values = self.critic(batch, choice)
            standardised = in_spreads(values.by_action, policy, self.settings.advantage_floor)
        # Q_tot(v) is linear in each agent's v, so this has its gradient.
        objective = (standardised * choice).sum(-1) + self.entropy_weight * policy.entropy()
        return objective, values, standardised

    def regularised(self, loss: Tensor, rows: Trajectory, *policies: Categorical) -> Tensor:
        """Standardised, a slow critic's noise is enough to saturate a policy before the critic knows anything."""
        if not self.settings.output_penalty:
            return loss
        return sum((self.saturation_loss(policy.logits, rows) for policy in policies), loss)

    def actor_loss(self, batch: Trajectory) -> Tensor:
        policy = self.cooperative.policy(batch.now)
        objective, _, _ = self.team_objective(batch.now, policy)
        self.record("actor/entropy", policy.entropy(), batch.now.acting)
        return self.regularised(-masked_mean(objective, batch.now.acting), batch.now, policy)


class MRRC(MRRCNoIRR):
    """An individual policy on dense rewards, rectified by a cooperative policy with a linear mixer."""

    Settings: ClassVar[type[CooperativeSettings]] = MRRCSettings
    Actor = PairedActor

    def __init__(self, spec: TeamSpec, settings: CooperativeSettings) -> None:
        super().__init__(spec, settings)
        self.individual_critic = AgentNetwork(spec, settings, settings.critic_width, CRITIC_MEMORY)
        self.target_individual = self.target_of(self.actor.network)
        self.target_individual_critic = self.target_of(self.individual_critic)

    @property
    def cooperative(self) -> PolicyNetwork:
        return self.actor.cooperative

    def phases(self) -> list[Phase]:
        lr = self.settings.critic_lr
        return [
            Phase("individual_critic", self.individual_critic_loss, [self.individual_critic], lr),
            *super().phases(),
        ]

    def individual_values(self, critic: AgentNetwork, rows: Trajectory) -> Tensor:
        return self.spec.actions.averaging(critic.unroll(rows))

    def individual_critic_loss(self, batch: Trajectory) -> Tensor:
        """Q̂_i, on the agent's own reward, with no mixer."""
        rows, (later, first) = batch.now, self.successors(batch)
        with torch.no_grad():
            greedy = self.target_individual.policy(later).mode()
            next_value = pick(self.individual_values(self.target_individual_critic, later), greedy)[:, first:]
            target = self.returns(batch, rows.individual_reward, next_value, self.settings.td_lambda, individual=True)
        value = pick(self.individual_values(self.individual_critic, rows), rows.action)
        return self.td_loss(value, target, rows.acting, individual=True)

    def actor_loss(self, batch: Trajectory) -> Tensor:
        """Eq. 6–8 and 11. Each policy holds the other fixed. Only Eq. 8 reads the last row, as a successor."""
        s, rows, steps = self.settings, batch.now, len(batch.now.valid)
        seen = batch if s.conversion else rows
        handed_over = ramp(0, 1, self.progress / s.handover)
        alpha, beta = s.kl_weight * (1 - handed_over), s.kl_weight * handed_over
        limit = ramp(s.similarity_start, s.similarity_end, handed_over)

        individual, cooperative = self.actor.network.policy(seen), self.cooperative.policy(seen)
        fixed_individual, fixed_cooperative = individual.detach(), cooperative.detach()
        team_objective, team_values, team_gain = self.team_objective(seen, cooperative)
        with torch.no_grad():
            own_gain = in_spreads(self.individual_values(self.individual_critic, seen), individual, s.advantage_floor)
            individual_weight = cooperative_weight = torch.ones_like(rows.team_reward)
            if s.conversion:
                value = team_values.total(cooperative.probs).mean(0)
                conversion = self.returns(batch, rows.team_reward, value[1:]) - value[:-1]
                individual_weight, cooperative_weight = conversion_weights(conversion, rows.valid)

        entropy, gap = individual.entropy(), fixed_cooperative.kl(individual)
        self.record("actor/entropy", entropy, seen.acting)
        self.record("actor/policy_gap", gap, seen.acting)
        objective = (
            individual_weight * surrogate(individual, fixed_cooperative, own_gain, limit)[:, :steps]  # Eq. 6
            + cooperative_weight * surrogate(cooperative, fixed_individual, team_gain, limit)[:, :steps]  # Eq. 7
        )
        unweighted = (
            self.entropy_weight * entropy - beta * gap + team_objective - alpha * fixed_individual.kl(cooperative)
        )
        loss = -masked_mean(objective + unweighted[:, :steps], rows.acting)
        return self.regularised(loss, seen, individual, cooperative)


class MRRCNoMNR(MRRC):
    """MRRC without mix network rectification: one Q(s, joint action), with counterfactual advantages."""

    Settings, Critic = NoMNRSettings, CounterfactualCritic
