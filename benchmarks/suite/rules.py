"""Hand-written policies, as a job's `script`s. They keep a task's best known return from resting on our runs alone."""

import numpy as np

from benchmarks.suite import inventory

STOCK_TARGETS = np.array([7000.0, 6000.0, 5700.0])  # of each stage, for stock and shipments together


def _order_up_to(observation: np.ndarray) -> np.ndarray:
    """The base-stock rule, with targets that follow the season."""
    held, week = observation[..., : inventory.LEAD_TIME + 1].sum(-1), observation[..., -1]
    ahead = week + inventory.LEAD_TIME * np.arange(1, 4) - 1
    target = STOCK_TARGETS + 3 * inventory.SEASONAL_SWING * np.sin(2 * np.pi * ahead / 52)
    return (target - held).clip(0, inventory.LARGEST_ORDER)


def order(observation: np.ndarray, mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return 2 * _order_up_to(observation)[..., None] / inventory.LARGEST_ORDER - 1


def order_lots(observation: np.ndarray, mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.minimum((_order_up_to(observation) / inventory.LOT).round(), mask.sum(-1) - 1)


def line_up(observation: np.ndarray, mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each agent makes for a place of its own on the line, and brakes in time."""
    velocity, _, first, last = np.split(observation, 4, -1)
    place = first + np.linspace(0, 1, observation.shape[1])[:, None] * (last - first)
    x, y = np.moveaxis(place - 0.3 * velocity, -1, 0)
    return np.stack([np.full_like(x, 0.07), -x, x, -y, y], -1).argmax(-1)


def chase(observation: np.ndarray, mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each predator makes for where the prey is about to be."""
    velocity, prey, prey_velocity = observation[..., :2], observation[..., 12:14], observation[..., 14:16]
    x, y = np.moveaxis(prey + 0.2 * (prey_velocity - velocity), -1, 0)
    return (10 * np.stack([0 * x, -x, x, -y, y], -1)).clip(-1, 1)
