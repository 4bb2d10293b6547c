"""Value decomposition: VDN (Sunehag et al., 2018) and QMIX (Rashid et al., 2018)."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from rl_service.contract.actions import CHOICE_KINDS
from rl_service.contract.specs import TeamSpec
from rl_service.contract.trajectory import Trajectory
from rl_service.helpers.settings import setting
from rl_service.policies.actors import DeterministicActor, ExplorationSettings
from rl_service.policies.maths.distributions import pick
from rl_service.policies.method import Method, Phase, WindowSettings
from rl_service.policies.networks.agent import HistorySettings
from rl_service.policies.networks.mixers import MixerSettings, MonotonicMixer, SumMixer


class QLearningSettings(ExplorationSettings, HistorySettings, WindowSettings):
    lr: float = setting(1e-3, "Learning rate", gt=0)


class QMIXSettings(MixerSettings, QLearningSettings):
    pass


class VDN(Method):
    """Q-learning on the sum of the agents' utilities."""

    Settings: ClassVar[type[QLearningSettings]] = QLearningSettings
    action_kinds = CHOICE_KINDS
    searched = ("lr", "tau", "gamma", "td_lambda", "exploration_steps")

    def __init__(self, spec: TeamSpec, settings: Any) -> None:
        super().__init__(spec, settings)
        self.actor = DeterministicActor(spec, settings)
        self.mixer = self.new_mixer()
        self.target_actor, self.target_mixer = self.target_of(self.actor), self.target_of(self.mixer)

    def new_mixer(self) -> Any:
        return SumMixer()

    def phases(self) -> list[Phase]:
        return [Phase("critic", self.critic_loss, [self.actor, self.mixer], self.settings.lr)]

    def critic_loss(self, batch: Trajectory) -> Tensor:
        """Double Q-learning: the online network chooses the next actions, and the target network values them."""
        utilities = self.actor.utilities(batch)
        with torch.no_grad():
            best = pick(self.target_actor.utilities(batch), self.actor.greedy(utilities, batch.action_mask))
            next_value = self.target_mixer(best[:, 1:], self.target_mixer.state(batch.next))
            target = self.returns(batch, batch.now.team_reward, next_value, self.settings.td_lambda)
        value = self.mixer(pick(utilities, batch.action)[:, :-1], self.mixer.state(batch.now))
        return self.td_loss(value, target, batch.now.valid)


class QMIX(VDN):
    """Q-learning on a monotonic mixture of the agents' utilities."""

    Settings = QMIXSettings

    def new_mixer(self) -> Any:
        return MonotonicMixer(self.spec, self.settings)
