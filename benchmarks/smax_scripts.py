"""Scripted SMAX policies. They read only observations and masks, so they play either simulator."""

from collections.abc import Callable
from typing import Any

import numpy as np

EAST, ATTACK, SEEN_FEATURES, OWN_FEATURES = 1, 5, 13, 10
MOVES = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])
Script = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]


def random(observation: np.ndarray, mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return (mask * (1 - rng.random(mask.shape))).argmax(-1)


def _enemies(observation: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every enemy's health, and the offset of the nearest in sight as a share of the sight range (zero if none)."""
    count = mask.shape[-1] - ATTACK
    seen = observation[..., -OWN_FEATURES - SEEN_FEATURES * count : -OWN_FEATURES].reshape(*mask.shape[:-1], count, -1)
    health, offset = seen[..., 0], seen[..., 1:3]
    nearest = np.where(health > 0, np.linalg.norm(offset, axis=-1), np.inf).argmin(-1)
    return health, np.take_along_axis(offset, nearest[..., None, None], -2)[..., 0, :]


def focus(observation: np.ndarray, mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Shoot the weakest enemy in range, else close on the nearest, else head east."""
    health, offset = _enemies(observation, mask)
    move = np.where(offset.any(-1), (offset @ MOVES.T).argmax(-1), EAST)
    weakest = np.where(mask[..., ATTACK:], health, np.inf).argmin(-1)
    action = np.where(mask[..., ATTACK:].any(-1), ATTACK + weakest, move)
    return np.where(mask[..., EAST], action, mask.argmax(-1))


def kite(observation: np.ndarray, mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As `focus`, but stalkers back away from a near enemy while they reload, and keep off the walls."""
    _, offset = _enemies(observation, mask)
    own = observation[..., -OWN_FEATURES:]
    position, reloading, stalker = own[..., 1:3], own[..., 3] > 0.2, own[..., 6] > 0
    open_ground = np.abs(position[..., None, :] + 0.1 * MOVES - 0.5).max(-1) < 0.5
    away = np.where(open_ground, -offset @ MOVES.T, -np.inf).argmax(-1)
    threatened = offset.any(-1) & (np.linalg.norm(offset, axis=-1) < 0.6)
    return np.where(stalker & reloading & threatened, away, focus(observation, mask, rng))


SCRIPTS: dict[str, Script] = {"random": random, "focus": focus, "kite": kite}


def exported(graph: Any) -> Script:
    """A policy from its ONNX file, for one batch of episodes."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph, options)
    memory: dict[str, np.ndarray] = {}

    def act(observation: np.ndarray, mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        for entry in session.get_inputs()[2:]:
            memory.setdefault(entry.name, np.zeros((len(mask), *entry.shape[1:]), np.float32))
        names = ["action", *(f"next_{name}" for name in memory)]
        action, *following = session.run(names, {"observation": observation, "action_mask": mask, **memory})
        memory.update(zip(list(memory), following, strict=True))
        return action

    return act


def play(script: Script, observation: np.ndarray, mask: np.ndarray, step: Callable) -> dict[str, np.ndarray]:
    """One episode in every copy. `step(actions)` returns observations, masks, rewards, endings and wins."""
    rng, copies = np.random.default_rng(0), len(mask)
    scores = {name: np.zeros(copies) for name in ("win rate", "return", "length")}
    running = np.ones(copies, bool)
    while running.any():
        observation, mask, reward, ended, won = step(script(observation, mask, rng))
        scores["win rate"] += running & ended & won
        scores["return"] += running * reward
        scores["length"] += running
        running &= ~ended
    return scores
