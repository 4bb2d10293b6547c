"""Who is on whose side. The job's word comes first, then the environment's, then names and rewards in random play."""

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations, islice
from typing import Any

import numpy as np

from rl_service.contract.specs import match_agents, role_of
from rl_service.envs.batched import BatchedEnv, Step
from rl_service.helpers.errors import InputError

PROBE_STEPS = 1000
SHARED_REWARDS = 20  # after this many steps that paid everyone alike, and no others, the agents are one team
MIN_STEPS = 30  # fewer say nothing about a correlation
# Rewards are opposed below these correlations. Namesakes, such as player_0 and player_1, get the benefit of the doubt.
OPPOSED, OPPOSED_NAMESAKES = -0.25, -0.8
CANCELLED = 0.02  # rewards cancel if their sum keeps less than this share of their variance
MIN_OUTCOMES = 10  # episodes; fewer can have one total by chance
SIDE_NAMES = re.compile(
    r"red|blue|green|yellow|black|white|home|away|ally|enemy|agent|adversary|"
    r"attacker|defender|predator|prey|pursuer|evader"
)
COOPERATIVE = ("knights_archers_zombies",)  # PettingZoo's own, whose groups look like sides

Teams = Mapping[str, Sequence[str]]


def random_play(env: BatchedEnv, steps: int, seconds: float) -> Iterator[Step]:
    """What the environment shows at the start, and after each step of uniform legal actions."""
    rng, out, deadline = np.random.default_rng(0), env.reset(), time.monotonic() + seconds
    layout = env.spec.everyone.actions
    yield out
    for _ in range(steps):
        draws, mask = rng.random(out.action_mask.shape, np.float32), out.action_mask
        actions = layout.zeros(*mask.shape[:2])
        if layout.branches:
            np.atleast_3d(actions)[..., : layout.branches] = layout.by_branch((draws + 1) * mask).argmax(-1)
        if layout.dials:
            actions[..., layout.branches :] = ((2 * draws - 1) * mask)[..., layout.choices :]
        out = env.step(actions)
        yield out
        if time.monotonic() > deadline:
            return


def declared_teams(metadata: Mapping[str, Any]) -> Teams:
    if str(metadata.get("name")).startswith(COOPERATIVE):
        return {"team": ["*"]}
    return {
        name: [who] if isinstance(who, str) else [*map(str, who)] for name, who in metadata.get("teams", {}).items()
    }


def divide_agents(env: BatchedEnv, play: Iterator[Step], wanted: Teams, declared: Teams) -> dict[str, list[str]]:
    """Every agent's team. A wanted team that lists no agents is a side of that name, or else its namesakes."""
    agents = env.spec.everyone.agents
    teams = {name: match_agents(name, patterns, agents) for name, patterns in wanted.items() if patterns}
    rest = [agent for agent in agents if not any(agent in team for team in teams.values())]
    sides = {name: [a for a in match_agents(name, members, agents) if a in rest] for name, members in declared.items()}
    if unplaced := [agent for agent in rest if not any(agent in side for side in sides.values())]:
        sides = _sides(env, play, unplaced) | sides
    for name in wanted:
        if name not in teams and name not in sides and (namesakes := [a for a in rest if name in (a, role_of(a))]):
            teams[name] = namesakes
            sides = {side: [agent for agent in members if agent not in namesakes] for side, members in sides.items()}
    for name, members in sides.items():
        if members:
            if teams:
                name = _commonest_role(members) if name == "team" else name
            if teams.setdefault(name, members) is not members:
                raise InputError(f"teams: agent '{members[0]}' is in no team")
    return teams


def _commonest_role(agents: Sequence[str]) -> str:
    roles = list(map(role_of, agents))
    return max(roles, key=roles.count)


def _sides(env: BatchedEnv, play: Iterator[Step], agents: Sequence[str]) -> dict[str, list[str]]:
    if len(agents) == 1:
        return {"team": list(agents)}
    roles: dict[str, list[str]] = {}
    for agent in agents:
        roles.setdefault(role_of(agent), []).append(agent)
    rewards = RandomRewards(env, play)
    groups: list[list[str]] = []
    for members in roles.values():
        rivals = any(rewards.correlation([a], [b]) < OPPOSED_NAMESAKES for a, b in combinations(members[:8], 2))
        groups += [[agent] for agent in members] if rivals else [members]

    def allied(first: list[str], second: list[str]) -> bool:
        if _named_as_sides(env, first, second):
            return rewards.shared(first, second)
        return rewards.correlation(first, second) >= OPPOSED

    sides = _gathered(groups, allied)
    sides = [
        part
        for side in sides
        for part in (_gathered([[a] for a in side], rewards.shared) if rewards.cancel(side) else [side])
    ]
    if len(sides) == 1:
        return {"team": list(agents)}
    names = [_commonest_role(side) for side in sides]
    return {name if names.count(name) == 1 else side[0]: side for name, side in zip(names, sides, strict=True)}


def _gathered(groups: list[list[str]], allied: Callable[[list[str], list[str]], bool]) -> list[list[str]]:
    sides: list[list[str]] = []
    for group in groups:
        allies = next((side for side in sides if allied(side, group)), None)
        if allies is None:
            sides.append(allies := [])
        allies += group
    return sides


def _named_as_sides(env: BatchedEnv, first: Sequence[str], second: Sequence[str]) -> bool:
    """Like `red_0, red_1` and `blue_0, blue_1`. Agents that are alike need two names only if they have two sides."""
    names = {_commonest_role(first), _commonest_role(second)}
    if len(names) == 1 or not (first[0][-1:].isdigit() and second[0][-1:].isdigit()):
        return False
    ours, theirs = (env.spec.everyone.codecs[side[0]] for side in (first, second))
    alike = (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    return (alike and max(len(first), len(second)) > 1) or all(SIDE_NAMES.fullmatch(name.lower()) for name in names)


class RandomRewards:
    """What random play paid each agent: NaN on the steps that it did not act in."""

    def __init__(self, env: BatchedEnv, play: Iterator[Step]) -> None:
        agents = env.spec.everyone.agents
        rows, acted, shared, unequal = [np.full(len(agents), np.nan)], np.zeros(len(agents), bool), 0, False
        self.ends: list[int] = []
        for out in islice(play, PROBE_STEPS + 1):
            if out.elapsed[0]:
                paid = out.individual_reward[0, acted]
                unequal |= bool((paid != paid[0]).any())
                shared += bool(acted.all() and paid[0] and paid[0] != rows[-1][0])  # a fixed cost says nothing
                rows.append(np.where(acted, out.individual_reward[0], np.nan))
                self.ends += [len(rows) - 1] * bool(out.terminated[0] or out.truncated[0])
                if shared >= SHARED_REWARDS and not unequal:
                    break
            acted = out.alive[0] | env.spec.turns  # a player is paid for the others' moves too
        self.by_agent = dict(zip(agents, np.transpose(rows), strict=True))

    def _means(self, *groups: Sequence[str]) -> np.ndarray:
        """[groups, steps], of the steps that all acted in."""
        means = np.ma.stack([np.ma.masked_invalid([self.by_agent[a] for a in group]).mean(0) for group in groups])
        return np.ma.compress_cols(means)

    def correlation(self, first: Sequence[str], second: Sequence[str]) -> float:
        """The weaker of that of the rewards and that of their changes: slow drifts can look opposed by chance."""
        both = self._means(first, second)
        if both.shape[-1] < MIN_STEPS:
            return 0.0
        with np.errstate(invalid="ignore", divide="ignore"):  # a constant reward has none
            return float(np.nan_to_num([np.corrcoef(both)[0, 1], np.corrcoef(np.diff(both))[0, 1]]).max())

    def shared(self, first: Sequence[str], second: Sequence[str]) -> bool:
        """Whether their rewards were equal, and more than a fixed cost."""
        both = self._means(first, second)
        return bool(both.size and np.allclose(both[0], both[1], atol=0) and np.ptp(both[0]) > 1e-6 * np.abs(both).max())

    def cancel(self, agents: Sequence[str]) -> bool:
        """Whether what one gains the others lose, step by step or over episodes, so that no play changes their sum."""
        steps = np.nan_to_num([self.by_agent[agent] for agent in agents])
        episodes = np.diff(steps.cumsum(1)[:, [0, *self.ends]])
        samples = [steps[:, 1:]] * (steps.shape[1] > MIN_STEPS) + [episodes] * (len(self.ends) >= MIN_OUTCOMES)
        noise = (1e-6 * np.abs(steps).max()) ** 2
        return any(rewards.sum(0).var() + noise < CANCELLED * rewards.var(1).sum() for rewards in samples)
