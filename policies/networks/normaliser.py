"""Running statistics, so that networks see values near ±1 whatever units an environment uses."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rl_service.contract.entities import Entities, gaps

LIMIT = 5.0  # standard deviations; a rare one-hot would lie hundreds out
RESOLUTION = 1e-6  # a spread below this share of the mean is float32's rounding


def _standardised(values: Tensor, shift: Tensor, gain: Tensor) -> Tensor:
    shape = (len(gain), *[1] * (values.ndim - 2), -1)
    return ((values - shift.view(shape)) * gain.view(shape)).clamp(-LIMIT, LIMIT)


class Normaliser(nn.Module):
    """Standardises [agents, ..., features] by each agent's statistics. A feature that has never varied gives zero.

    An image's pixels share the statistics of their channel, because convolutions share their weights.
    """

    moments: Tensor
    shift: Tensor
    gain: Tensor

    def __init__(self, agents: int, features: int, channels: int | None = None) -> None:
        super().__init__()
        # The count, the mean and the summed squared deviations. A cue can be 0.03% of its offset, hence float64.
        self.register_buffer("moments", torch.zeros(3, agents, channels or features, dtype=torch.float64))
        self.register_buffer("shift", torch.zeros(agents, features))
        self.register_buffer("gain", torch.zeros(agents, features))

    def forward(self, values: Tensor) -> Tensor:
        return _standardised(values, self.shift, self.gain)

    def observe(self, values: Tensor, counted: Tensor) -> None:
        """Merge in the rows of `values` where `counted` [agents, ...] is true, by the rule of Chan et al. (1979)."""
        count, mean, squares = self.moments
        pixels = values.shape[-1] // mean.shape[-1]
        rows = values.double().reshape(len(mean), -1, mean.shape[-1])
        weights = counted.double().reshape(len(mean), -1).repeat_interleave(pixels, 1)[:, None]
        added = weights.sum(2)
        added_mean = weights.bmm(rows)[:, 0] / added.clamp_min(1)
        gap, share = added_mean - mean, added / (count + added).clamp_min(1)
        squares += weights.bmm((rows - added_mean[:, None]).square_())[:, 0] + gap.square() * count * share
        mean += gap * share
        count += added
        spread = (squares / count.clamp_min(1)).sqrt()
        varied = spread > (RESOLUTION * mean.abs()).clamp_min(torch.finfo(torch.float32).tiny)
        self.shift.copy_(mean.repeat(1, pixels))  # in place: tapes read them
        self.gain.copy_(torch.where(varied, 1 / spread, 0).repeat(1, pixels))


class EntityNormaliser(nn.Module):
    """All agents share their statistics, and so do the things of a list, among which only those present count.

    Features whose zero means something, a thing's presence and its offset, are scaled but not shifted.
    Nothing that it stores depends on the lengths of the lists.
    """

    shift: Tensor
    gain: Tensor

    def __init__(self, lists: Sequence[Entities], features: int) -> None:
        super().__init__()
        spans = gaps([(things.start, things.stop) for things in lists], features)
        self.lists, self.own_columns = lists, [column for span in spans for column in range(*span)]
        self.own = Normaliser(1, len(self.own_columns))
        self.of_lists: Any = nn.ModuleList(Normaliser(1, things.size) for things in lists)
        for name in ("shift", "gain"):
            self.register_buffer(name, torch.zeros(1, features), persistent=False)
        self.register_load_state_dict_post_hook(EntityNormaliser._lay_out)

    def forward(self, values: Tensor) -> Tensor:
        return _standardised(values, self.shift, self.gain)

    def observe(self, values: Tensor, counted: Tensor) -> None:
        if self.own_columns:
            self.own.observe(values[..., self.own_columns], counted)
        for things, shared in zip(self.lists, self.of_lists, strict=True):
            each = values[..., things.start : things.stop].unflatten(-1, (things.count, things.size))
            present = torch.ones_like(each[..., 0]) if things.present is None else each[..., things.present]
            shared.observe(each, counted[..., None] & (present != 0))
            count, mean, squares = shared.moments[:, 0]
            mean_square = squares / count.clamp_min(1) + mean.square()
            for kept in (list(things.offset), [] if things.present is None else [things.present]):
                size = mean_square[kept].mean().sqrt()  # one for all the axes, or distances would be skewed
                shared.shift[0, kept], shared.gain[0, kept] = 0, torch.where(size > 0, 1 / size, 1).float()
        self._lay_out()

    def _lay_out(self, *_: Any) -> None:
        """Give each column of the observation its statistics."""
        self.shift[:, self.own_columns], self.gain[:, self.own_columns] = self.own.shift, self.own.gain
        for things, shared in zip(self.lists, self.of_lists, strict=True):
            self.shift[:, things.start : things.stop] = shared.shift.repeat(1, things.count)
            self.gain[:, things.start : things.stop] = shared.gain.repeat(1, things.count)
