"""One RLModule for each learning team."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from ray.rllib.core import DEFAULT_MODULE_ID, Columns
from ray.rllib.core.rl_module.apis import InferenceOnlyAPI
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.util import log_once

from rl_service.contract.specs import TeamSpec
from rl_service.helpers.errors import InputError, suggestion
from rl_service.policies.actors import Mode
from rl_service.training.plan import Plan
from rl_service.training.weights import Arrays, to_arrays, to_tensors

log_once("RLModule(config=[RLModuleConfig object])")  # RLlib warns of its own use of this, once


class TeamModule(TorchRLModule, InferenceOnlyAPI):
    """A whole team's method. Its inference-only form keeps just the actor."""

    def setup(self) -> None:
        self.method = self.model_config["learning"].build(self.model_config["seed"])
        self.actor = self.method.actor

    def get_non_inference_attributes(self) -> list[str]:
        return ["method"]

    def get_state(self, *args: Any, inference_only: bool = False, **kwargs: Any) -> Arrays:
        """The actor's weights stand under one name. RLlib's own would round the statistics to float32."""
        left_out = "method." if inference_only else "method.actor."
        return to_arrays({name: values for name, values in self.state_dict().items() if not name.startswith(left_out)})

    def set_state(self, state: Arrays) -> None:
        self.load_state_dict(to_tensors(state), strict=False)

    @torch.no_grad()
    def _forward(self, batch: dict[str, Any], mode: Mode = Mode.GREEDY, **kwargs: Any) -> dict[str, Any]:
        """From `obs` [B, N, size], and optionally `action_mask` and `state_in`, to `actions` and `state_out`."""
        observation = batch[Columns.OBS]
        every_action = torch.tensor(self.actor.spec.full_masks).to(observation.device).expand(len(observation), -1, -1)
        mask = batch.get("action_mask", every_action)
        carry = batch.get(Columns.STATE_IN) or self.actor.initial_carry(len(observation))
        action, carry, _ = self.actor(observation.transpose(0, 1), mask.transpose(0, 1), dict(carry), mode)
        return {Columns.ACTIONS: action.transpose(0, 1), Columns.STATE_OUT: carry}

    def _forward_exploration(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return self._forward(batch, Mode.EXPLORE)


def check_weights(given: dict[str, Any], known: dict[str, Any], path: str = "") -> None:
    """RLlib would skip a name that it does not know."""
    for name, values in given.items():
        if name not in known:
            raise InputError(f"there are no weights '{path}{name}'; {suggestion(name, known)}")
        if isinstance(values, dict):
            check_weights(values, known[name], f"{name}/")
        elif np.shape(values) != known[name].shape:
            raise InputError(f"the weights '{path}{name}' have shape {known[name].shape}, not {np.shape(values)}")


def module_ids(plan: Plan) -> dict[str, str]:
    """By learning team. The first has RLlib's default id, and the others their own names."""
    return {team: team if index else DEFAULT_MODULE_ID for index, team in enumerate(plan.learning)}


def team_spaces(spec: TeamSpec) -> tuple[spaces.Space, spaces.Space]:
    observations = spaces.Box(-np.inf, np.inf, (spec.size, spec.observation_size))
    (branches, options, dials), shape = spec.actions, spec.actions.zeros(spec.size).shape
    if not dials:
        return observations, spaces.MultiDiscrete(np.full(shape, options))
    low, high = (
        np.tile(ends, (spec.size, 1))
        for ends in ([0] * branches + [-1] * dials, [options - 1] * branches + [1] * dials)
    )
    return observations, spaces.Box(low.astype(np.float32), high.astype(np.float32))


def module_spec(plan: Plan, inference_only: bool = False) -> MultiRLModuleSpec:
    specs = {}
    for team, module_id in module_ids(plan).items():
        observation_space, action_space = team_spaces(plan.learning[team].team.spec)
        specs[module_id] = RLModuleSpec(
            TeamModule,
            observation_space,
            action_space,
            inference_only=inference_only,
            model_config={"learning": plan.learning[team], "seed": plan.seed},
        )
    return MultiRLModuleSpec(rl_module_specs=specs)
