"""One learner in several seats. Against only its present self it would cycle, so it also meets its earlier ones."""

from collections import deque
from collections.abc import Collection, Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from rl_service.contract.trajectory import Trajectory
from rl_service.envs import Step
from rl_service.policies.actors import Actor, Mode
from rl_service.policies.settings import MethodSettings
from rl_service.training.match import Match
from rl_service.training.player import Player
from rl_service.training.randomness import Purpose, stream
from rl_service.training.rollout import Rollout, Sample
from rl_service.training.stage import Stage
from rl_service.training.teams import Team
from rl_service.training.weights import Arrays, to_arrays

TAKEN, KEPT = 20, 40  # snapshots: in the course of `schedule_steps`, and at most
EPISODES_MET = 2  # in each copy, before another snapshot is drawn


def learning_seats(seats: int, copies: Sequence[int]) -> np.ndarray:
    """[seats, copies]: where the present policy plays. It has every seat in even copies, and one in each odd copy."""
    pair, is_odd = np.divmod(copies, 2)
    return (is_odd == 0) | (pair % seats == np.arange(seats)[:, None])


def seated(actors: Mapping[str, Actor], stage: Stage) -> dict[str, Actor]:
    """With the first team's actor in each of its other seats too. They share its weights."""
    twins = {seat.name: copy(actors[stage.teams[0].name]) for seat in stage.seats[1:]}
    for seat in stage.seats[1:]:
        twins[seat.name].spec = seat.spec
    return {**actors, **twins}


class Snapshots:
    """The policy as it was at even intervals, the untrained one included."""

    def __init__(self, settings: MethodSettings, seed: int, stage: Stage) -> None:
        self.seed, self.interval = seed, settings.schedule_steps / TAKEN
        self.spell = (
            settings.num_envs * EPISODES_MET * (stage.spec.episode_limit or stage.make_env.survey.episode_steps)
        )
        self.kept: deque[Arrays] = deque(maxlen=KEPT)
        self.next_at = 0.0

    def opponent(self, present: Actor, env_steps: int) -> Arrays:
        if env_steps >= self.next_at:
            self.kept.append(to_arrays(present.state_dict()))
            self.next_at = (env_steps // self.interval + 1) * self.interval
        rng = np.random.default_rng(stream(self.seed, Purpose.OPPONENT, env_steps // self.spell))
        return self.kept[rng.integers(len(self.kept))]

    def get_state(self) -> dict[str, Any]:
        return {"kept": list(self.kept), "next_at": self.next_at}

    def set_state(self, state: dict[str, Any]) -> None:
        self.kept, self.next_at = deque(state["kept"], KEPT), state["next_at"]


class StandIn(Player):
    """Takes a team's place in some copies. It explores as it did in its day, or all its games would be alike."""

    def __init__(self, team: Team, actor: Actor, copies: np.ndarray, match: Match, tapes: bool) -> None:
        super().__init__(team, actor, len(copies), match.env.spec.everyone.actions, tapes)
        self.copies = copies
        self.see(match.out)

    def see(self, out: Step) -> None:
        super().see(Step(*(values[self.copies] for values in out)))

    def act(self, joint_action: np.ndarray, mode: Mode) -> tuple[np.ndarray, Arrays]:
        decision = super().act(own := joint_action[self.copies], Mode.EXPLORE)
        joint_action[self.copies] = own
        return decision


class SelfPlayRollout(Rollout):
    """The first team's fragment holds a sequence for every seat that its present policy had, in every copy."""

    def __init__(
        self,
        stage: Stage,
        actors: Mapping[str, Actor],
        learning: Collection[str],
        copies: Sequence[int],  # their numbers among all runners'
        seed: np.random.SeedSequence,
        stagger: bool,
    ) -> None:
        names = [seat.name for seat in stage.seats]
        super().__init__(stage, seated(actors, stage), [*learning, *names[1:]], len(copies), seed, stagger)
        self.earlier, self.learned = deepcopy(actors[names[0]]), {}
        for seat, learns in zip(stage.seats, learning_seats(len(names), copies), strict=True):
            self.learned[seat.name] = torch.from_numpy(np.flatnonzero(learns))
            if not learns.all():  # it acts after the present policy, and overrules it
                stand_in = StandIn(seat, self.earlier, np.flatnonzero(~learns), self.match, stage.tapes)
                self.match.players[f"{seat.name}/earlier"] = stand_in

    def sample(self, length: int) -> Sample:
        sample = super().sample(length)
        own = [_columns(sample.fragments.pop(seat), copies) for seat, copies in self.learned.items()]
        return replace(sample, fragments={next(iter(self.learned)): Trajectory.side_by_side(own), **sample.fragments})


def _columns(fragment: Trajectory, copies: torch.Tensor) -> Trajectory:
    return fragment.map(lambda values, time: values.index_select(time + 1, copies))
