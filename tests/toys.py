"""Small batched environments whose answers are known."""

import numpy as np
from gymnasium import spaces

from rl_service.contract.specs import Entities, EnvSpec
from rl_service.envs import BatchedEnv


class Toy(BatchedEnv):
    """Two agents with a constant observation. Subclasses say what `pay`s."""

    evaluation_copies = 256

    def __init__(self, copies, seed, actions=None, steps=1, terminates=True, agents=2):
        names = [f"agent_{index}" for index in range(agents)]
        action_space = spaces.Discrete(actions) if actions else spaces.Box(-1, 1, (1,))
        spec = EnvSpec(dict.fromkeys(names, spaces.Box(-1, 1, (2,))), dict.fromkeys(names, action_space), steps)
        super().__init__(spec, copies, seed)
        self.terminates = terminates

    def start(self, copies):
        self.out.observation[copies] = 1

    def advance(self, copies, actions):
        team, individual = self.pay(copies, actions[copies].reshape(len(copies), self.spec.everyone.size))
        self.out.team_reward[copies, 0], self.out.individual_reward[copies] = team, individual
        self.out.terminated[copies] = self.terminates & (self.out.elapsed[copies] == self.spec.episode_limit)


class Constant(Toy):
    def pay(self, copies, actions):
        return 1, 1


class SumToOne(Toy):
    def pay(self, copies, actions):
        return -((actions.sum(1) - 1) ** 2), 0


class Bandit(Toy):
    REWARDS = np.array([0.0, 0.5, 1.0])

    def pay(self, copies, actions):
        return self.REWARDS[actions[:, 0]], 0


class Conflict(Toy):
    """Each agent is paid for action 0, and the team for 1; with continuous actions, for −0.5 and 0.5."""

    def pay(self, copies, actions):
        level = actions if self.spec.everyone.discrete else actions + 0.5
        return 1 - ((level - 1) ** 2).mean(1), -(level**2)


class Signal(Toy):
    """Each agent sees a sign of its own, and should act on it: 1 if all do, on each step."""

    def start(self, copies):
        self.out.observation[copies] = self.rng.choice([-1, 1], (len(copies), self.spec.everyone.size, 1))

    def pay(self, copies, actions):
        sign = self.out.observation[copies, :, 0]
        right = actions == (sign > 0) if self.spec.everyone.discrete else (1 + actions * sign) / 2
        self.start(copies)
        return right.mean(1), right


class Recall(Toy):
    """The sign shows only at the start, and pays only at the end. The actions between are forced."""

    def start(self, copies):
        self.sign = getattr(self, "sign", np.zeros(self.out.alive.shape))
        self.sign[copies] = self.rng.choice([-1, 1], (len(copies), self.spec.everyone.size))
        self.out.observation[copies] = self.sign[copies, :, None] * [1, 0]
        self.out.action_mask[copies, :, 1] = False

    def pay(self, copies, actions):
        remaining = self.spec.episode_limit - self.out.elapsed[copies, None]
        self.out.observation[copies] = (remaining == 1)[..., None] * [0, 1]
        self.out.action_mask[copies, :, 1] = remaining == 1
        right = (actions == (self.sign[copies] > 0)) * (remaining == 0)
        return right.mean(1), right


class Market(Toy):
    """Each agent sees up to `stalls` offers, in thousands, and is paid for taking the best; absent ones show junk.

    Action 0 takes none. With continuous actions, it is paid for saying whether there is an offer above 5,000.
    """

    def __init__(self, copies, seed, actions=True, stalls=4):
        names, space = ["agent_0", "agent_1"], spaces.Discrete(1 + stalls) if actions else spaces.Box(-1, 1, (1,))
        offers = Entities(start=1, count=stalls, size=2, present=1, first_action=1 if actions else None)
        seen = dict.fromkeys(names, spaces.Box(0, 1e4, (offers.stop,)))
        BatchedEnv.__init__(self, EnvSpec(seen, dict.fromkeys(names, space), 1, entities=(offers,)), copies, seed)
        self.terminates, self.stalls = True, stalls

    def start(self, copies):
        shape = len(copies), 2, self.stalls
        price, present = 2000 + 6000 * (self.rng.random(shape) < 0.23), self.rng.random(shape) < 0.7
        self.out.observation[copies, :, 1:] = np.stack([price, present], -1).reshape(len(copies), 2, -1)

    def pay(self, copies, actions):
        seen = self.out.observation[copies]
        good = seen[..., 1::2] * seen[..., 2::2] > 5000
        if self.spec.everyone.discrete:
            right = np.take_along_axis(np.dstack([~good.any(-1), good]), actions[..., None], -1)[..., 0]
        else:
            right = (1 + actions * (2 * good.any(-1) - 1)) / 2
        return right.mean(1), right


class Poisoned(Signal):
    """From its 200th step on, pays a reward whose square overflows."""

    calls = 0

    def pay(self, copies, actions):
        self.calls += 1
        team, individual = super().pay(copies, actions)
        return team + (1e30 if self.calls > 200 else 0), individual


class Streak(Signal):
    """An agent is paid only once it has been right `streak` times in a row, in episodes of 16 steps."""

    def __init__(self, copies, seed, streak=1, dial=False, agents=2):
        super().__init__(copies, seed, None if dial else 2, 16, agents=agents)
        self.streak, self.run = streak, np.zeros((copies, agents))

    def pay(self, copies, actions):
        right = super().pay(copies, actions)[1] > 0.75
        self.run[copies] = right * (1 + self.run[copies] * (self.out.elapsed[copies, None] > 1))
        paid = self.run[copies] >= self.streak
        return paid.mean(1), paid


class Nim(BatchedEnv):
    """Two players take one or two stones in turn, and the last stone wins. The best move leaves a multiple of three."""

    evaluation_copies = 100

    def __init__(self, copies, seed):
        names = ["north", "south"]
        seen, does = dict.fromkeys(names, spaces.Box(0, 1, (10,))), dict.fromkeys(names, spaces.Discrete(2))
        super().__init__(EnvSpec(seen, does, 10, {name: [name] for name in names}, 1, turns=True), copies, seed)
        self.stones = np.zeros(copies, int)

    def start(self, copies):
        self.stones[copies] = self.rng.choice([7, 8], len(copies))
        self.show(copies)

    def show(self, copies):
        moves = (self.out.elapsed[copies, None] % 2 == [0, 1]) & (self.stones[copies, None] > 0)
        self.out.alive[copies], self.out.action_mask[copies, :, 1] = moves, moves
        self.out.observation[copies] = moves[..., None] * np.eye(10)[self.stones[copies], None]

    def advance(self, copies, actions):
        mover = (self.out.elapsed[copies] - 1) % 2
        self.stones[copies] -= 1 + actions[copies, mover]
        self.out.terminated[copies] = over = self.stones[copies] <= 0
        paid = over[:, None] * np.where(mover[:, None] == [0, 1], 1, -1)
        self.out.team_reward[copies] = self.out.individual_reward[copies] = paid
        self.show(copies)


def best_at_nim(observation, legal, rng):
    stones = observation.argmax(-1)
    return np.where(stones % 3, stones % 3 - 1, rng.integers(2, size=stones.shape)) * legal[..., 1]


class Duel(BatchedEnv):
    """Two sides each name a number from 0 to 2, at once, and the higher wins the step."""

    def __init__(self, copies, seed):
        names = ["left", "right"]
        seen, does = dict.fromkeys(names, spaces.Box(0, 2, (1,))), dict.fromkeys(names, spaces.Discrete(3))
        super().__init__(EnvSpec(seen, does, 3, {name: [name] for name in names}, 2), copies, seed)

    def start(self, copies):
        self.out.observation[copies] = 0

    def advance(self, copies, actions):
        own, other = actions[copies], actions[copies, ::-1]
        self.out.team_reward[copies] = self.out.individual_reward[copies] = np.sign(own - other)
        self.out.observation[copies, :, 0] = other

    def get_state(self):
        return {name: values.copy() for name, values in self.out._asdict().items()}

    def set_state(self, state):
        for name, values in self.out._asdict().items():
            values[...] = state[name]
