"""Basic social influence (Jaques et al., 2019) on top of MASAC.

Simultaneous policies that cannot see each other have no influence at all. So here every agent observes the team's
previous actions, and agent i is paid for how much its action changes its teammates' next policies.
"""

from typing import Any

import torch
from torch import Tensor

from rl_service.contract.specs import TeamSpec
from rl_service.contract.trajectory import Trajectory, joint
from rl_service.helpers.settings import setting
from rl_service.policies.actors import Decision, Mode, SquashedActor, draw
from rl_service.policies.masac import MASAC, CentralSettings
from rl_service.policies.maths.distributions import policy_over
from rl_service.policies.maths.influence import kl_to_mixture, repeated
from rl_service.policies.networks.agent import ActorSettings
from rl_service.policies.networks.encoders import Encoded
from rl_service.policies.networks.recurrent import Carry

POOLED_LISTENERS = 2


class InfluenceActorSettings(ActorSettings):
    influence_samples: int = setting(32, "Counterfactual actions drawn for each agent", ge=1, le=65536)
    r_max: float = setting(1.0, "The influence reward's cap", ge=0)


class BSISettings(InfluenceActorSettings, CentralSettings):
    influence_weight: float = setting(0.1, "Weight of the influence reward", ge=0)


class InfluenceActor(SquashedActor):
    Settings = InfluenceActorSettings
    decentralised = anonymous = False

    def __init__(self, spec: TeamSpec, settings: InfluenceActorSettings) -> None:
        super().__init__(spec, settings, spec.action_size * (1 if settings.pool_team else spec.size))
        self.carry_sizes = dict.fromkeys(["previous_action", "previous_mean"], spec.action_size)
        self.carry_sizes |= {"previous_scale": spec.actions.dials} if spec.actions.dials else {}

    def context(self, rows: Trajectory) -> list[Tensor]:
        return [self.heard(rows.carry["previous_action"])]

    def heard(self, actions: Tensor) -> Tensor:
        return actions.mean(0, keepdim=True) if self.settings.pool_team else joint(actions)

    def decide(self, observation: Tensor, mask: Tensor, carry: Carry, mode: Mode) -> Decision:
        encoded = self.encoder(observation)
        policy = self.distribution(encoded, mask, self.heard(carry["previous_action"]))
        extras = {"influence": self.influence(encoded, mask, carry, policy)} if mode is Mode.EXPLORE else {}
        mean, scale = policy.statistics()
        carry = {"previous_mean": mean} | ({} if scale is None else {"previous_scale": scale})
        return policy.squash(draw(policy, mode)), carry, extras

    def influence(self, encoded: Encoded, mask: Tensor, carry: Carry, policy: Any) -> Tensor:
        """For each i, Σ_j KL(π_j now ‖ its mixture over the actions that i might have taken last step).

        In a pooled team, the few teammates that follow i stand for all of them.
        """
        s, agents = self.settings, self.spec.size
        earlier = {name: repeated(values, s.influence_samples) for name, values in carry.items()}
        legal = repeated(mask | True, s.influence_samples)
        previous = policy_over(self.spec.actions, earlier["previous_mean"], earlier.get("previous_scale"), legal)
        changes = self.as_vector(previous.squash(previous.sample())) - earlier["previous_action"]
        heard = self.heard(carry["previous_action"])[:, None]
        total = mask.new_zeros(mask.shape[:2], dtype=torch.float32)
        gaps = range(1, agents)[: POOLED_LISTENERS if s.pool_team else None]
        for gap in gaps:  # each agent hears a change by the one this far before it
            change = changes.roll(gap, 0)
            if s.pool_team:
                change = change / agents
            else:
                speaker = torch.eye(agents, device=mask.device).roll(gap, 0)
                change = (speaker[:, None, None, :, None] * change[..., None, :]).flatten(-2)
            total = total + kl_to_mixture(policy, self.distribution(encoded, mask, heard + change)).roll(-gap, 0)
        return (total * ((agents - 1) / max(len(gaps), 1))).clamp(0, s.r_max)


class BSI(MASAC):
    """MASAC with a reward for social influence."""

    Settings, Actor = BSISettings, InfluenceActor
    searched = (*MASAC.searched, "influence_weight")

    def reward(self, batch: Trajectory) -> Tensor:
        influence = batch.next.extras["influence"]  # an action's influence shows on the next row
        self.record("influence/reward", influence, batch.now.acting)
        return batch.now.team_reward + self.settings.influence_weight * influence
