"""Geometry that the particle tasks share. Kernels work on scalars, since a temporary array costs more than a step."""

import math

import numpy as np
from numba import njit


@njit(cache=True, inline="always")
def distance(position: np.ndarray, a: int, b: int) -> float:
    return math.sqrt((position[a, 0] - position[b, 0]) ** 2 + (position[a, 1] - position[b, 1]) ** 2)


@njit(cache=True, inline="always")
def accelerate(velocity: np.ndarray, body: int, x: float, y: float, damping: float, max_speed: float) -> None:
    """Damp a body's velocity, add (x, y) to it, and cap its speed."""
    x += (1 - damping) * velocity[body, 0]
    y += (1 - damping) * velocity[body, 1]
    speed = math.sqrt(x * x + y * y)
    scale = max_speed / speed if speed > max_speed else 1.0
    velocity[body, 0], velocity[body, 1] = x * scale, y * scale


@njit(cache=True, inline="always")
def scatter(position: np.ndarray, velocity: np.ndarray, rng: np.random.Generator) -> None:
    """Put every body at rest, uniformly within ±1."""
    for body in range(len(position)):
        for axis in range(2):
            position[body, axis] = 2 * rng.random() - 1
    velocity[:] = 0


@njit(cache=True, inline="always")
def write_vector(row: np.ndarray, at: int, vectors: np.ndarray, body: int) -> int:
    """Write a body's vector into an observation; returns the next free column."""
    row[at], row[at + 1] = vectors[body, 0], vectors[body, 1]
    return at + 2


@njit(cache=True, inline="always")
def write_offset(row: np.ndarray, at: int, position: np.ndarray, body: int, observer: int) -> int:
    row[at], row[at + 1] = position[body, 0] - position[observer, 0], position[body, 1] - position[observer, 1]
    return at + 2
