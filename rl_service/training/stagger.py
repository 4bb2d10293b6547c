"""Puts the copies of an environment out of step with one another."""

import numpy as np

from rl_service.envs import Step

FIRST_EPISODE, DONE = -1, 0


class Stagger:
    """Copies that start together stay together if episodes have one length, so a round would see one phase of them.

    Copy i of n has its second episode truncated at i / n of its first one's length, which need not be known before.
    """

    def __init__(self, copies: int) -> None:
        self.shares = np.arange(1, copies + 1) / copies
        self.cut_at = np.full(copies, FIRST_EPISODE)

    def __call__(self, out: Step) -> None:
        if not self.cut_at.any():
            return
        ended = out.terminated | out.truncated
        cut = (out.elapsed == self.cut_at) & (self.cut_at != DONE) & ~ended
        out.truncated[cut] = True
        lengths = np.ceil(self.shares * out.elapsed)
        self.cut_at[ended | cut] = np.where(self.cut_at == FIRST_EPISODE, lengths, DONE)[ended | cut]
