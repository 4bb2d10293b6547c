"""Actors: the part of a method that acts, is saved and is exported."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from rl_service.contract.entities import Entities
from rl_service.contract.specs import TeamSpec
from rl_service.contract.trajectory import Trajectory, as_floats
from rl_service.helpers.settings import Settings, setting
from rl_service.policies.inputs import PREVIOUS_REWARD, InputNormaliser
from rl_service.policies.maths.distributions import as_vector, best_action, policy_over, random_action
from rl_service.policies.maths.influence import repeated
from rl_service.policies.networks.agent import ActorSettings, AgentNetwork, HistorySettings, told_apart
from rl_service.policies.networks.choice import new_encoder
from rl_service.policies.networks.encoders import BoardEncoder, Encoded
from rl_service.policies.networks.entities import EntityEncoder
from rl_service.policies.networks.layers import MLP
from rl_service.policies.networks.policy import PolicyNetwork
from rl_service.policies.networks.recurrent import Carry

Decision = tuple[Tensor, Carry, dict[str, Tensor]]  # action, next carry, extras
MIN_ACTION_SCALE = 1e-3


class ExplorationSettings(Settings):
    exploration_start: float = setting(1.0, "First ε (discrete actions) or noise scale (continuous)", ge=0, le=1)
    exploration_end: float = setting(0.05, "Its last value", ge=0, le=1)
    exploration_steps: int = setting(50_000, "Steps over which it falls", ge=1)


class Mode(Enum):
    GREEDY = auto()  # evaluation and exports
    SAMPLE = auto()  # from a stochastic policy as it is
    EXPLORE = auto()  # training: with added noise, and noting the extras that the losses need


class Actor(nn.Module):
    """A whole team's policy: `(observation, mask, carry) → (action, carry, extras)`, on tensors [N, B, ...].

    Continuous actions are in [-1, 1]; whoever sends them to an environment clips them.
    """

    Settings: ClassVar[type[Settings]] = Settings  # those of the method's settings that are saved with the weights
    kinds: ClassVar[dict[str, dict[str, type[Actor]]]] = {}  # by class name and `home`, which saved policies record
    home: ClassVar[str]  # the module of a class from outside the package
    stochastic: ClassVar[bool] = False
    decentralised = True  # whether each agent's action rests on its own observations alone
    exploration: Tensor

    def __init_subclass__(cls) -> None:
        cls.home = "" if cls.__module__.startswith(f"{__package__}.") else cls.__module__
        Actor.kinds.setdefault(cls.__name__, {})[cls.home] = cls

    def __init__(self, spec: TeamSpec, settings: Any) -> None:
        super().__init__()
        self.spec, self.settings = spec, settings
        self.carry_sizes: dict[str, int] = {}
        self.register_buffer("exploration", torch.zeros(()))  # ε, or the scale of noise; the method schedules it
        self.normaliser: InputNormaliser | None = None

    @property
    def entities(self) -> Sequence[Entities]:
        """The lists that it reads as sets."""
        return next((part.lists for part in self.modules() if isinstance(part, EntityEncoder)), ())

    @property
    def anonymous(self) -> bool:
        """Whether none of its weights belongs to an agent or to a slot, so that they fit any team."""
        return bool(self.entities) and getattr(self.settings, "share_weights", False)

    def normalise_inputs(self) -> None:
        """From now on `decide` sees standardised observations, as the losses do."""
        on_board = any(isinstance(part, BoardEncoder) for part in self.modules())
        self.normaliser = InputNormaliser(self.spec, PREVIOUS_REWARD in self.carry_sizes, self.entities, on_board)

    def initial_carry(self, copies: int) -> Carry:
        """Every episode starts from zeros."""
        shape, device = (self.spec.size, copies), self.exploration.device
        return {name: torch.zeros(*shape, size, device=device) for name, size in self.carry_sizes.items()}

    def forward(self, observation: Tensor, mask: Tensor, carry: Carry, mode: Mode = Mode.GREEDY) -> Decision:
        observation = as_floats(observation)
        if self.normaliser:
            observation, carry = self.normaliser.observation(observation), self.normaliser.carry(carry)
        action, carry, extras = self.decide(observation, mask, carry, mode)
        if "previous_action" in self.carry_sizes:
            carry["previous_action"] = self.as_vector(action)
        return action, carry, extras

    def decide(self, observation: Tensor, mask: Tensor, carry: Carry, mode: Mode) -> Decision:
        """As `forward`, which normalises the observation, and adds `previous_action` to the carry."""
        raise NotImplementedError

    def as_vector(self, action: Tensor) -> Tensor:
        return as_vector(self.spec.actions, action)

    def with_random_actions(self, action: Tensor, mask: Tensor) -> Tensor:
        """Each component of each agent's action is uniform among the legal ones with probability ε."""
        explores = torch.rand(action.shape, device=action.device) < self.exploration
        return torch.where(explores, random_action(self.spec.actions, mask), action)


class DeterministicActor(Actor):
    """The best of the network's action values with ε-greedy exploration, or its tanh with Gaussian noise."""

    Settings = HistorySettings

    def __init__(self, spec: TeamSpec, settings: HistorySettings) -> None:
        super().__init__(spec, settings)
        self.network = AgentNetwork(spec, settings, settings.actor_width, "memory")
        self.carry_sizes = self.network.carry_sizes

    def decide(self, observation: Tensor, mask: Tensor, carry: Carry, mode: Mode) -> Decision:
        output, carry = self.network(observation, carry)
        greedy = self.greedy(output, mask)
        if mode is not Mode.EXPLORE:
            return greedy, carry, {}
        if self.spec.discrete:
            return self.with_random_actions(greedy, mask), carry, self.notes(output, greedy)
        return (greedy + self.exploration * torch.randn_like(greedy)).clamp(-1, 1) * mask, carry, {}

    def notes(self, output: Tensor, greedy: Tensor) -> dict[str, Tensor]:
        """The extras that go with an exploring choice."""
        return {}

    def greedy(self, output: Tensor, mask: Tensor) -> Tensor:
        return best_action(output, mask, self.spec.actions.branches) if self.spec.discrete else output.tanh() * mask

    def greedy_actions(self, rows: Trajectory) -> Tensor:
        return self.greedy(self.network.unroll(rows), rows.action_mask)

    def utilities(self, rows: Trajectory) -> Tensor:
        """Action values [N, T, B, A]. An absent agent's are zero, so it adds nothing and learns nothing."""
        return self.spec.actions.averaging(self.network.unroll(rows)) * rows.alive[..., None]


class StochasticActor(Actor):
    """Samples its policy, and notes the log-probability of the unclipped action."""

    Settings = HistorySettings
    Network: ClassVar[type[PolicyNetwork]] = PolicyNetwork
    stochastic = True

    def __init__(self, spec: TeamSpec, settings: HistorySettings) -> None:
        super().__init__(spec, settings)
        self.network = self.Network(spec, settings, "memory")
        self.carry_sizes = self.network.carry_sizes

    def decide(self, observation: Tensor, mask: Tensor, carry: Carry, mode: Mode) -> Decision:
        statistics, carry = self.network(observation, carry)
        policy = self.network.distribution(statistics, mask)
        if mode is Mode.GREEDY:
            return policy.mode(), carry, {}
        action = policy.sample()
        if mode is Mode.SAMPLE:
            return action, carry, {}
        if isinstance(self.settings, ExplorationSettings) and self.spec.actions.branches:
            action = self.with_random_actions(action, mask)
        return action, carry, {"log_prob": policy.log_prob(action)}

    def greedy_actions(self, rows: Trajectory) -> Tensor:
        return self.network.policy(rows).mode()


class PairedActor(StochasticActor):
    """An individual policy that acts, and a cooperative one that only keeps its memory up to date for training."""

    def __init__(self, spec: TeamSpec, settings: HistorySettings) -> None:
        super().__init__(spec, settings)
        self.cooperative = PolicyNetwork(spec, settings, "cooperative_memory")
        self.carry_sizes = self.carry_sizes | self.cooperative.carry_sizes

    def decide(self, observation: Tensor, mask: Tensor, carry: Carry, mode: Mode) -> Decision:
        action, own_carry, extras = super().decide(observation, mask, carry, mode)
        if mode is Mode.EXPLORE and self.settings.recurrent:
            own_carry |= self.cooperative(observation, carry)[1]
        return action, carry | own_carry, extras


class SquashedActor(Actor):
    """Soft actor-critic's policy: choices, and tanh of a Gaussian, given an observation and any `context` vectors."""

    Settings: ClassVar[type[Settings]] = ActorSettings
    stochastic = True

    def __init__(self, spec: TeamSpec, settings: Any, *context_sizes: int) -> None:
        super().__init__(spec, settings)
        self.encoder = encoder = new_encoder(spec, settings)
        inputs, outputs = [encoder.size, *context_sizes], encoder.head_size(spec.action_size + spec.actions.dials)
        agents = told_apart(spec, settings, encoder)
        self.network = MLP(inputs, settings.actor_width, outputs, agents, settings.share_weights, settings.depth)
        self.network.styled(settings)

    def distribution(self, encoded: Encoded, mask: Tensor, *context: Tensor) -> Any:
        """The policy before its tanh. A context with one more axis, [N, draws, B, size], gives one for each draw."""
        output, layout = self.network(encoded.features, *context), self.spec.actions
        if output.ndim > mask.ndim:
            encoded, mask = encoded.map(lambda part: repeated(part, output.shape[1])), repeated(mask, output.shape[1])
        output = self.encoder.head(output, encoded)
        if not layout.dials:
            return policy_over(layout, output, None, mask)
        centre, scale = output.split([layout.size, layout.dials], -1)
        return policy_over(layout, centre, softplus(scale) + MIN_ACTION_SCALE, mask)

    def policy(self, rows: Trajectory) -> Any:
        return self.distribution(self.encoder(rows.observation), rows.action_mask, *self.context(rows))

    def context(self, rows: Trajectory) -> list[Tensor]:
        """The context that the actor had on these rows."""
        return []

    def decide(self, observation: Tensor, mask: Tensor, carry: Carry, mode: Mode) -> Decision:
        policy = self.distribution(self.encoder(observation), mask)
        return policy.squash(draw(policy, mode)), {}, {}


def draw(distribution: Any, mode: Mode) -> Tensor:
    return distribution.mode() if mode is Mode.GREEDY else distribution.sample()
