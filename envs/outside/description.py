"""What is known of an outside environment before a run: what it says of itself, and what playing it shows."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces

INDEPENDENT = "independent_copies"  # in an environment's metadata
LONG_EPISODE = 200


@dataclass(frozen=True)
class Description:
    observation_spaces: dict[str, spaces.Space] = field(default_factory=dict)  # by the agents' names
    action_spaces: dict[str, spaces.Space] = field(default_factory=dict)
    state_space: spaces.Space | None = None  # None without a working `state()`; the joint observation then stands in
    metadata: dict[str, Any] = field(default_factory=dict)
    module: str = ""  # where its class is defined
    imports: list[str] = field(default_factory=list)  # that building it made
    turns: bool = False
    episode_steps: int = 1  # of its first random episode; if that was not seen to end, a guess
    build_seconds: float = 0.0
    step_seconds: float = 0.0  # of one copy, with random actions
    step_cpu_seconds: float = 0.0
    draws_globally: bool = True  # from `random` or `np.random`
    own_process: bool = False  # two copies cannot be in one process
    one_process: bool = False  # nor can they be in two


def describe(env: Any, imported_before: set[str], version: int) -> Description:
    metadata, module = getattr(env, "metadata", None) or {}, type(getattr(env, "unwrapped", env)).__module__
    if module.startswith("pettingzoo.atari"):
        metadata = metadata | {"teams": _atari_teams(metadata["name"], env.possible_agents)}
    state_space = _state_space(env, version)
    return Description(
        {str(agent): env.observation_space(agent) for agent in env.possible_agents},  # ids need not be text
        {str(agent): env.action_space(agent) for agent in env.possible_agents},
        state_space,
        {key: metadata[key] for key in ("name", "teams", "entities", INDEPENDENT) if key in metadata},
        module,
        [name for name, loaded in sys.modules.items() if name not in imported_before and hasattr(loaded, "__file__")],
        getattr(env, "takes_turns", False),
    )


def _atari_teams(game: str, players: list[str]) -> dict[str, list[str]]:
    """Random play scores too seldom to show them. In doubles, the first and the third play together."""
    if "cooperative" in game:
        return {"team": players}
    sides = len(players) if "warlords" in game else 2
    return {player.removesuffix("_0"): players[side::sides] for side, player in enumerate(players[:sides])}


def _state_space(env: Any, version: int) -> spaces.Space | None:
    try:
        env.reset(seed=0)
        state = env.state()
    except Exception:  # a fault in reset() is reported when the first episode starts
        return None
    space = getattr(env, "state_space", None)
    if isinstance(space, spaces.Space) and space.shape in (None, getattr(state, "shape", ())):
        return space
    if state is None or (isinstance(state, dict) and version == 1):
        return None
    return _space_of(state)


def _space_of(value: Any) -> spaces.Space | None:
    """None for what is no number, such as text."""
    if isinstance(value, Mapping):
        parts = [(str(key), space) for key, part in value.items() if (space := _space_of(part)) is not None]
        return spaces.Dict(parts) if parts else None
    values = np.asarray(value)
    if values.dtype == np.uint8:
        return spaces.Box(0, 255, values.shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, values.shape) if values.dtype.kind in "biuf" else None


def completed(state: Any, space: Any) -> Any:
    """A state with an entry for each agent loses those that have left; they read as zeros."""
    if not isinstance(space, spaces.Dict) or not (state is None or isinstance(state, Mapping)):
        return np.zeros(space.shape, space.dtype) if state is None else state
    named = {str(key): part for key, part in (state or {}).items()}
    return {key: completed(named.get(str(key)), part) for key, part in space.items()}
