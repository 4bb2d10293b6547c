"""Rewards in standard units, in which entropy weights and the like mean the same on every task."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from rl_service.contract.trajectory import Trajectory
from rl_service.policies.settings import MethodSettings
from rl_service.training.randomness import CPU

RESOLUTION = 1e-6  # a spread below this share of the return is float32's rounding
TEAM, INDIVIDUAL = 0, 1


class RewardUnits:
    """Divides rewards by the root mean square of G, the discounted sum of an episode's rewards so far.

    It also subtracts their mean, μ, but only for as long as nothing has been seen to end early: until then a constant
    changes no policy's rank, and afterwards it would pay for living or for dying. With H the same sum over rewards of
    1, the centred sum is G − μH, so the moments of G and H give its scale whatever μ comes to be.
    """

    def __init__(
        self, settings: MethodSettings, agents: int, device: torch.device = CPU, columns: int | None = None
    ) -> None:
        self.settings = settings
        # For each copy: the episode's steps, its H, the team's G, and each agent's.
        self.traces = np.zeros((3 + agents, columns or settings.num_envs))
        self.sums = np.zeros((2, 5))  # of 1, r, G², GH and H², for the team and for its agents
        self.endings = np.array([np.inf, 0, 0])  # the earliest termination, the longest episode, and absences
        self.shift, self.scale = torch.zeros(2, device=device), torch.ones(2, device=device)  # tapes read them
        self._recent = np.zeros(3)  # sums of 1, rH and H since the last report

    def observe(self, rows: Trajectory) -> None:
        s, valid, acting = self.settings, rows.valid.numpy(), rows.acting.numpy()
        team, individual = rows.team_reward.numpy(), rows.individual_reward.numpy()
        steps, horizon, *_ = traces = self._advance(
            np.concatenate([[valid, valid, team], individual]), rows.starts.numpy()
        )
        self._recent += [valid.sum(), np.vdot(team, horizon), horizon[valid].sum()]
        if not s.standardise_rewards:
            return
        by_return = s.reward_scale == "return"
        for kind, reward, total, counted in (
            (TEAM, team, traces[2], valid),
            (INDIVIDUAL, individual, traces[3:], acting),
        ):
            r, g, h = (np.broadcast_to(v, counted.shape)[counted].astype(float) for v in (reward, total, horizon))
            g = g if by_return else r
            self.sums[kind] += [len(r), r.sum(), g @ g, g @ h, h @ h]
        earliest, longest, absences = self.endings
        earliest = steps[valid & rows.terminated.numpy()].min(initial=earliest)
        self.endings[:] = earliest, steps.max(initial=longest), absences + (valid & ~acting).sum()
        self._settle(TEAM, centred=by_return and earliest >= self.endings[1])
        self._settle(INDIVIDUAL, centred=by_return and earliest >= self.endings[1] and not self.endings[2])

    def _advance(self, terms: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """The traces after each row, [traces, T, B]."""
        discounts = np.full((len(terms), 1, 1), self.settings.gamma)
        discounts[0] = 1
        kept, traces, last = discounts * ~starts, terms.astype(float), self.traces
        for row, keep in zip(traces.swapaxes(0, 1), kept.swapaxes(0, 1), strict=True):
            row += keep * last
            last = row
        self.traces = last.copy()
        return traces

    def _settle(self, kind: int, centred: bool) -> None:
        _, mean, gg, gh, hh = self.sums[kind] / max(self.sums[kind, 0], 1)
        mean *= centred
        square = max(gg - 2 * mean * gh + mean**2 * hh, RESOLUTION**2 * gg)
        self.shift[kind], self.scale[kind] = mean, square**0.5 or 1.0

    def standardised(self, rows: Trajectory) -> Trajectory:
        team, individual = (
            (rewards - self.shift[kind]) / self.scale[kind]
            for kind, rewards in enumerate([rows.team_reward, rows.individual_reward])
        )
        return replace(rows, team_reward=team, individual_reward=individual)

    def report(self, diagnostics: dict[str, float]) -> dict[str, float]:
        """With values back in the user's units, beside the discounted return that really followed a step."""
        steps, self._recent = self._recent, np.zeros(3)
        _, realised, horizon = (steps / max(steps[0], 1)).tolist()
        shift, scale = self.shift.tolist(), self.scale.tolist()
        conversions = {
            "critic/value": (scale[TEAM], shift[TEAM] * horizon),
            "critic/individual_value": (scale[INDIVIDUAL], shift[INDIVIDUAL] * horizon),
            "critic/td_error": (scale[TEAM], 0),
        }
        converted = {name: diagnostics[name] * a + b for name, (a, b) in conversions.items() if name in diagnostics}
        return diagnostics | converted | {"critic/realised_return": realised}

    def get_state(self) -> dict[str, Any]:
        return {name: getattr(self, name).copy() for name in ("traces", "sums", "endings")}

    def set_state(self, state: dict[str, Any]) -> None:
        for name, values in state.items():
            getattr(self, name)[...] = values
