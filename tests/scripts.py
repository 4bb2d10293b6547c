"""Hand-written policies that show what each task allows. They see only observations [copies, agents, size]."""

import numpy as np


def unit(vectors):
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)


def push_east(observation, mask, rng, target=0):
    """Walk round the box to a place behind it, the agents side by side, then push."""
    to_box, to_partner = observation[..., 4:6], observation[..., 8:10]
    heading = unit(observation[..., 10 + 2 * target : 12 + 2 * target] - to_box)
    across = heading[..., ::-1] * [-1, 1]
    side = np.where((to_partner * across).sum(-1, keepdims=True) > 0, -1, 1)
    place = to_box - 0.245 * unit(heading - 0.3 * side * across)
    outward = unit(-to_box)
    behind = (outward * heading).sum(-1, keepdims=True) < -0.8
    tangent = outward[..., ::-1] * [-1, 1]
    around = tangent * np.sign((tangent * place).sum(-1, keepdims=True))
    blocked = (np.linalg.norm(to_box, axis=-1, keepdims=True) < 0.33) & ~behind
    there = np.linalg.norm(place, axis=-1, keepdims=True) < 0.06
    return np.where(there, unit(to_box) + 3 * place, np.where(blocked, around, np.clip(8 * place, -1, 1)))


def push_north(observation, mask, rng):
    return push_east(observation, mask, rng, target=1)


def chase_ahead(observation, mask, rng):
    """Steer from where the predator will be in 0.3 s to where the prey will be 0.3 s after that."""
    return np.clip(10 * (observation[..., 15:17] + 0.6 * observation[..., 17:19] - 0.3 * observation[..., :2]), -1, 1)


HEADINGS = {}  # by the number of copies and agents


def chase_on_grid(observation, mask, rng):
    """Search in straight lines, head for the nearest prey in view, and catch once a teammate is beside it too."""
    heading = HEADINGS.setdefault(mask.shape, np.zeros(mask.shape[:2], int))
    wall_ahead = observation[..., [14, 22, 10, 2]] < 0
    turn = np.take_along_axis(wall_ahead, heading[..., None], -1)[..., 0] | (rng.random(heading.shape) < 0.15)
    heading[turn] = (rng.random(wall_ahead.shape) - wall_ahead).argmax(-1)[turn]
    moves, cells = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)]), np.indices((5, 5)).reshape(2, -1).T - 2
    predators, prey = observation[..., :25] > 0, observation[..., 25:] > 0
    nearest = cells[np.where(prey, np.abs(cells).sum(-1), 99).argmin(-1)]
    beside_prey = predators & (np.abs(cells - nearest[..., None, :]).sum(-1) == 1)
    in_first_pair = (beside_prey.sum(-1) >= 2) & (beside_prey[..., :12].sum(-1) < 2)  # a third catcher is wasted
    preference = rng.random(mask.shape) + (np.arange(6) == heading[..., None]) * ~prey.any(-1)[..., None]
    preference[..., :4] += 2 * prey.any(-1)[..., None] * (nearest @ moves.T > 0)
    preference[..., :4] -= 2.5 * predators[..., [13, 17, 11, 7]]
    # The prey moves every step, so from two cells away only waiting ever gets beside it.
    preference[..., 4] = np.where(prey.any(-1) & (np.abs(nearest).sum(-1) == 2), 5, -1)
    preference[..., 5] = np.where(in_first_pair, 9, -2)
    return np.where(mask, preference, -9).argmax(-1)


def walk_to_gate(observation, mask, rng, column=6):
    east, north = column - observation[..., :11].argmax(-1), 5 - observation[..., 11:].argmax(-1)
    return np.select([north > 0, east > 0, north < 0, east < 0], [0, 1, 2, 3], 4)


def walk_to_food(observation, mask, rng):
    return walk_to_gate(observation, mask, rng, column=5)
