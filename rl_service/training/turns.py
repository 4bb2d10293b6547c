"""In a game of turns, a team's step runs from its turn to its next one, with the rewards between them summed."""

from dataclasses import replace

import torch

from rl_service.contract.trajectory import Trajectory


class OwnTurns:
    """Takes the other teams' turns out of each fragment. The rows that are left come first, and padding follows."""

    def __init__(self) -> None:
        self.pending: Trajectory | None = None  # each copy's latest row, whose outcome was not yet known

    def __call__(self, fragment: Trajectory) -> Trajectory:
        if not self.pending:
            first = fragment.map(lambda values, time: values.narrow(time, 0, 1))
            self.pending = replace(first, valid=first.valid & False, starts=first.starts & False)
        pairs = zip(self.pending.items(), fragment.now.items(), strict=True)
        rows = Trajectory.from_items({name: torch.cat([old, new], time) for (name, old, time), (_, new, _) in pairs})
        length, copies = rows.valid.shape
        present = rows.alive.any(0)
        kept = present | ~rows.valid  # an episode's final row stays, and the pending row
        kept[0] = True
        step = kept.cumsum(0) - 1  # of the team's, that each row belongs to
        last, position = step[-1], torch.arange(length)[:, None]

        def summed(values: torch.Tensor) -> torch.Tensor:
            return torch.zeros_like(values).scatter_add_(-2, step.expand_as(values), values)

        source = (~kept).to(torch.uint8).argsort(dim=0, stable=True).gather(0, position.minimum(last))
        steps = rows.take(source * copies + torch.arange(copies))
        steps.team_reward, steps.individual_reward = summed(rows.team_reward), summed(rows.individual_reward)
        steps.terminated = summed(rows.terminated.float()) > 0
        steps.starts[1:] = ~steps.valid[:-1] & (position[1:] <= last)  # another team's turn may have opened the episode
        self.pending = steps.take((last * copies + torch.arange(copies))[None])
        # An episode that is cut short while the team waits shows it nothing to bootstrap from.
        steps.valid[:-1] &= steps.terminated[:-1] | steps.alive.any(0)[1:]
        steps.valid &= position < last
        return steps
