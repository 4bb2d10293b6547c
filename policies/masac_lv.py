"""MASAC-LV: multi-agent soft actor-critic with latent variables (Jiang et al., 2024)."""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from rl_service.contract.specs import TeamSpec
from rl_service.contract.trajectory import Trajectory, joint
from rl_service.helpers.settings import setting
from rl_service.policies.actors import Decision, Mode, SquashedActor, draw
from rl_service.policies.inputs import PREVIOUS_REWARD
from rl_service.policies.masac import MASAC, CentralSettings
from rl_service.policies.maths.distributions import Gaussian
from rl_service.policies.maths.influence import kl_to_mixture, repeated
from rl_service.policies.maths.returns import masked_mean
from rl_service.policies.method import Phase, Sampling
from rl_service.policies.networks.agent import ActorSettings, told_apart
from rl_service.policies.networks.choice import encoder_name, new_encoder
from rl_service.policies.networks.encoders import Encoded, Encoder
from rl_service.policies.networks.layers import MLP
from rl_service.policies.networks.recurrent import Carry, Network

MIN_LATENT_SCALE = 1e-3
MIN_DECODER_SCALE = 0.05  # without a floor, constant features make the likelihood unbounded
TINY = 1e-8


class LatentActorSettings(ActorSettings):
    latent_size: int = setting(8, "Dimensions of each agent's latent z", ge=1, le=4096)
    latent_width: int = setting(64, "Units in each hidden layer of posterior, prior and decoder", ge=1, le=16384)
    latent_samples: int = setting(32, "Draws of z in the counterfactual policy (n in Eq. 19)", ge=1, le=65536)
    r_max: float = setting(1.0, "The intrinsic reward's cap", ge=0)
    posterior_view: Literal["joint", "local"] = setting(
        "joint", "The posterior reads every agent's observation (the paper), or only its own (decentralised)"
    )
    recurrent_posterior: bool = setting(False, "Give the posterior a GRU; raise latent_window with it")
    posterior_sees_reward: bool = setting(False, "Not in the paper: the posterior also reads the previous team reward")
    noise_latent: bool = setting(False, "A control, not in the paper: z is pure noise, and no model is learned")


class MASACLVSettings(LatentActorSettings, CentralSettings):
    lambda1: float = setting(1.0, "Weight of the environment's reward (Eq. 22)", ge=0)
    lambda2: float = setting(0.4, "Weight of the intrinsic reward (Eq. 22)", ge=0)
    relative_intrinsic: bool = setting(
        False, "Not in the paper: scale the intrinsic reward to the environment's mean size, so that λ₂ is its share"
    )
    latent_lr: float = setting(5e-3, "The latent model's learning rate", gt=0)
    latent_every: int = setting(4, "Updates of actors and critics for each one of the latent model", ge=1)
    latent_batch_size: int = setting(128, "Sequences in an update of the latent model", ge=1, le=2**20)
    latent_window: int = setting(1, "Steps in each of those sequences", ge=1)
    latent_recent_steps: int = setting(1000, "They are drawn from this many newest steps", ge=1)


class Posterior(nn.Module):
    """q(z_i | previous z_i, previous a_i, o), shared by all agents (Eq. 6).

    With `pool_team`, or entities and shared weights, o is the agent's own features beside the team's mean.
    """

    def __init__(self, spec: TeamSpec, s: LatentActorSettings) -> None:
        super().__init__()
        self.joint = s.posterior_view == "joint"
        self.pooled = s.pool_team or (s.share_weights and encoder_name(spec, s) == "entities")
        self.encoder = encoder = new_encoder(spec, s) if self.pooled else Encoder(spec)
        self.context = {"previous_latent": s.latent_size, "previous_action": spec.action_size}
        if s.posterior_sees_reward:
            self.context[PREVIOUS_REWARD] = 1
        views = [1] if not self.joint else [1, 1] if self.pooled else [spec.size]
        inputs = [
            *(agents * encoder.size for agents in views),
            s.latent_size + encoder.action_size + s.posterior_sees_reward,
        ]
        memory = "posterior_memory" if s.recurrent_posterior else None
        self.network = Network(inputs, s.latent_width, 2 * s.latent_size, told_apart(spec, s, encoder), True, memory, s)
        self.carry_sizes = self.context | self.network.carry_sizes

    def forward(self, observation: Tensor, carry: Carry) -> tuple[Gaussian, Carry]:
        output, memory = self.network(self._inputs(observation, carry), carry)
        return Gaussian.from_output(output, MIN_LATENT_SCALE), memory

    def unroll(self, rows: Trajectory) -> Gaussian:
        output = self.network.unroll(self._inputs(rows.observation, rows.carry), rows)
        return Gaussian.from_output(output, MIN_LATENT_SCALE)

    def _inputs(self, observation: Tensor, carry: Carry) -> list[Tensor]:
        encoded = self.encoder(observation)
        own = encoded.features
        seen = [own] if not self.joint else [own, own.mean(0, keepdim=True)] if self.pooled else [joint(own)]
        carry = carry | {"previous_action": self.encoder.action(carry["previous_action"], encoded)}
        return [*seen, torch.cat([carry[key] for key in self.context], -1)]


class LatentActor(SquashedActor):
    """Infers z_i, then acts by π(a_i | o_i, z_i): lines 7–10 of Algorithm 1."""

    Settings = LatentActorSettings

    def __init__(self, spec: TeamSpec, settings: LatentActorSettings) -> None:
        super().__init__(spec, settings, settings.latent_size)
        if not settings.noise_latent:
            self.posterior = Posterior(spec, settings)
            self.carry_sizes = self.posterior.carry_sizes
            self.decentralised = not self.posterior.joint

    def context(self, rows: Trajectory) -> list[Tensor]:
        return [rows.extras["latent"]]

    def decide(self, observation: Tensor, mask: Tensor, carry: Carry, mode: Mode) -> Decision:
        if self.settings.noise_latent:
            zeros = observation.new_zeros(*observation.shape[:2], self.settings.latent_size)
            posterior, carry = Gaussian(zeros, zeros + 1), {}
            latent = draw(posterior, mode)
        else:
            posterior, memory = self.posterior(observation, carry)
            latent = draw(posterior, mode)
            carry = {"previous_latent": latent, **memory}
        encoded = self.encoder(observation)
        policy, extras = self.distribution(encoded, mask, latent), {}
        if mode is Mode.EXPLORE:
            extras = {"latent": latent, "intrinsic_reward": self.intrinsic_reward(encoded, mask, posterior, policy)}
        return policy.squash(draw(policy, mode)), carry, extras

    def intrinsic_reward(self, encoded: Encoded, mask: Tensor, posterior: Gaussian, policy: Any) -> Tensor:
        """Eq. 19–21: the KL from π(· | o, z) to its mixture over posterior draws of z."""
        n = self.settings.latent_samples
        draws = Gaussian(repeated(posterior.mean, n), repeated(posterior.scale, n)).sample()
        return kl_to_mixture(policy, self.distribution(encoded, mask, draws)).clamp(0, self.settings.r_max)


class MASACLV(MASAC):
    """MASAC with a latent variable model and a counterfactual intrinsic reward."""

    Settings, Actor = MASACLVSettings, LatentActor
    searched = (*MASAC.searched, "lambda2")

    def __init__(self, spec: TeamSpec, settings: MASACLVSettings) -> None:
        super().__init__(spec, settings, settings.latent_size)
        if not settings.noise_latent:
            latent, width = settings.latent_size, settings.latent_width
            self.prior = MLP([latent + spec.action_size], width, 2 * latent, spec.size, shared=True)
            if settings.pool_team:
                self.decoder = MLP([latent, latent], width, 2 * spec.observation_size, spec.size, shared=True)
            else:
                self.decoder = MLP([spec.size * latent], width, 2 * spec.size * spec.observation_size)

    def phases(self) -> list[Phase]:
        s = self.settings
        if s.noise_latent:
            return super().phases()
        model = [self.actor.posterior, self.prior, self.decoder]
        recent = Sampling(s.latent_batch_size, s.latent_window, newest_steps=s.latent_recent_steps)
        return [*super().phases(), Phase("latent", self.latent_loss, model, s.latent_lr, recent, s.latent_every)]

    def context(self, rows: Trajectory) -> list[Tensor]:
        """Each z is the sample that was acted on, so no gradient reaches the latent model from here."""
        return [rows.extras["latent"]]

    def reward(self, batch: Trajectory) -> Tensor:
        """The first two terms of Eq. 22's target."""
        s, rows, intrinsic = self.settings, batch.now, batch.now.extras["intrinsic_reward"]
        self.record("latent/intrinsic_reward", intrinsic, rows.acting)
        self.record("latent/intrinsic_clip_rate", intrinsic >= s.r_max, rows.acting)
        size = masked_mean(intrinsic, rows.acting) / masked_mean(rows.team_reward.abs(), rows.valid).clamp_min(TINY)
        weight = s.lambda2 / size.clamp_min(TINY) if s.relative_intrinsic else s.lambda2
        self.record("latent/intrinsic_share", weight * size)
        return s.lambda1 * rows.team_reward + weight * intrinsic

    def latent_loss(self, batch: Trajectory) -> Tensor:
        """Minus Eq. 7, which is a lower bound: reconstruction of the joint observation, and each agent's KL."""
        rows = batch.now
        posterior = self.actor.posterior.unroll(rows)
        previous = torch.cat([rows.carry["previous_latent"], rows.carry["previous_action"]], -1)
        prior = Gaussian.from_output(self.prior(previous), MIN_LATENT_SCALE)
        latent = posterior.sample()
        if self.settings.pool_team:  # each agent's observation, from its own z and the team's mean
            output, observed = self.decoder(latent, latent.mean(0, keepdim=True)), rows.observation
        else:
            output, observed = self.decoder(joint(latent)), joint(rows.observation)
        nll = -Gaussian.from_output(output, MIN_DECODER_SCALE).log_prob(observed).sum(0)
        kl = posterior.kl(prior).sum(0)
        self.record("latent/nll", nll, rows.valid)
        self.record("latent/kl", kl, rows.valid)
        return masked_mean(nll + kl, rows.valid)
