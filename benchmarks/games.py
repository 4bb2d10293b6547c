"""Scripted opponents for PettingZoo's board games. A board is [columns or rows, ..., 2]: own pieces, then the other's.

rl-service tournament runs/self benchmarks.games:two_moves_ahead
"""

from functools import cache

import numpy as np
from numba import njit

LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]
ROWS, COLUMNS = 6, 7


def _any_best(values: np.ndarray, legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[copies, 1]: uniform among the legal moves with the highest of these whole values."""
    return np.where(legal[:, 0], values + rng.random(values.shape), -np.inf).argmax(1)[:, None]


@cache
def move_values(own: frozenset[int], other: frozenset[int]) -> tuple[int, ...]:
    """What each square of tic-tac-toe is worth to the mover under best play: 1, 0 or −1; −2 if it is taken."""

    def value(square: int) -> int:
        if square in own | other:
            return -2
        if any({*line} <= own | {square} for line in LINES):
            return 1
        return -max(move_values(other, own | {square})) if len(own | other) < 8 else 0

    return tuple(map(value, range(9)))


def perfect(observation: np.ndarray, legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Tic-tac-toe, by any of the best moves."""
    boards = observation[:, 0, :18].reshape(-1, 9, 2)
    values = [move_values(*(frozenset(np.flatnonzero(side).tolist()) for side in board.T)) for board in boards]
    return _any_best(np.array(values), legal, rng)


@njit
def _wins(pieces: np.ndarray, row: int, column: int) -> bool:
    for down, right in ((0, 1), (1, 0), (1, 1), (1, -1)):
        length = 1
        for sign in (1, -1):
            r, c = row + sign * down, column + sign * right
            while 0 <= r < ROWS and 0 <= c < COLUMNS and pieces[r, c]:
                length, r, c = length + 1, r + sign * down, c + sign * right
        if length >= 4:
            return True
    return False


@njit
def _two_ply_values(boards: np.ndarray) -> np.ndarray:
    values = np.zeros((len(boards), COLUMNS))
    for copy, board in enumerate(boards):
        free = ROWS - 1 - board.sum(2).sum(0).astype(np.int64)  # each column's lowest free row
        for move in np.flatnonzero(free >= 0):
            if _wins(board[:, :, 0], free[move], move):
                values[copy, move] = 1
                continue
            for reply in range(COLUMNS):
                row = free[reply] - (reply == move)
                if row >= 0 and _wins(board[:, :, 1], row, reply):
                    values[copy, move] = -1
    return values


def two_moves_ahead(observation: np.ndarray, legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Connect Four: it wins if it can, and else makes any move that no reply wins against."""
    boards = np.ascontiguousarray(observation[:, 0, : 2 * ROWS * COLUMNS]).reshape(-1, ROWS, COLUMNS, 2)
    return _any_best(_two_ply_values(boards), legal, rng)
