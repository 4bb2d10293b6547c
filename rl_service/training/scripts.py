"""Teams that follow a script instead of a network."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from rl_service.contract.specs import TeamSpec
from rl_service.helpers.errors import InputError, TrainingError
from rl_service.helpers.names import import_object
from rl_service.policies.actors import Actor, Decision, Mode
from rl_service.policies.maths.distributions import random_action
from rl_service.policies.networks.recurrent import Carry

Script = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]


class RandomActor(Actor):
    def decide(self, observation: Tensor, mask: Tensor, carry: Carry, mode: Mode) -> Decision:
        return random_action(self.spec.actions, mask), {}, {}


class ScriptedActor(Actor):
    """Calls `script(observation, action_mask, rng)` on arrays [copies, agents, ...]."""

    def __init__(self, spec: TeamSpec, script: Script) -> None:
        super().__init__(spec, None)
        self.script = script

    def decide(self, observation: Tensor, mask: Tensor, carry: Carry, mode: Mode) -> Decision:
        rng, legal = np.random.default_rng(int(torch.randint(2**62, ()))), mask.numpy().swapaxes(0, 1)
        layout = self.spec.actions
        expected = layout.zeros(*legal.shape[:2])
        action = np.array(self.script(observation.numpy().swapaxes(0, 1), legal, rng), expected.dtype)
        if action.shape != expected.shape or not np.isfinite(action).all():
            raise TrainingError(f"the script of {self.spec.agents[0]} should give finite actions {expected.shape}")
        chosen = np.atleast_3d(action)[..., : layout.branches, None] == np.arange(layout.options)
        if not (layout.by_branch(legal) & chosen).any(-1).all():
            raise TrainingError(f"the script of {self.spec.agents[0]} chose an illegal action")
        return torch.from_numpy(action.swapaxes(0, 1)), {}, {}


def scripted_actor(spec: TeamSpec, script: str, key: str) -> Actor:
    if script == "random":
        return RandomActor(spec, None)
    if ":" not in script:
        raise InputError(f"{key}: should be 'random' or 'module:function' (got '{script}')")
    return ScriptedActor(spec, import_object(script, key))
