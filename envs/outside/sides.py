"""Who is on whose side. Agents are one team unless the job, or their rewards in random play, say otherwise."""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import combinations

import numpy as np

from rl_service.envs.batched import BatchedEnv, Step
from rl_service.errors import InputError, TrainingError
from rl_service.specs import match_agents

PROBE_STEPS, PROBE_SECONDS = 1000, 3.0
SHARED_REWARDS = 20  # after this many steps that paid everyone alike, and no others, the agents are one team
MIN_STEPS = 30  # fewer say nothing about a correlation
# Rewards are opposed below these correlations. Namesakes, such as player_0 and player_1, get the benefit of the doubt.
OPPOSED, OPPOSED_NAMESAKES = -0.25, -0.8


def random_play(env: BatchedEnv, steps: int, seconds: float) -> Iterator[Step]:
    """What the environment shows at the start, and after each step of uniform legal actions."""
    rng, out, deadline = np.random.default_rng(0), env.reset(), time.process_time() + seconds
    yield out
    for _ in range(steps):
        draws, mask = rng.random(out.action_mask.shape, np.float32), out.action_mask
        out = env.step(((draws + 1) * mask).argmax(-1) if env.spec.everyone.discrete else (2 * draws - 1) * mask)
        yield out
        if time.process_time() > deadline:
            return


def divide_agents(env: BatchedEnv, wanted: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """Every agent's team. A wanted team that lists no agents is a side of that name, or else its namesakes."""
    agents = env.spec.everyone.agents
    teams = {name: match_agents(name, patterns, agents) for name, patterns in wanted.items() if patterns}
    rest = [agent for agent in agents if not any(agent in team for team in teams.values())]
    sides = _sides(env, rest) if rest else {}
    for name in wanted:
        if name not in teams and name not in sides and (namesakes := [a for a in rest if name in (a, _role(a))]):
            teams[name] = namesakes
            sides = {side: [agent for agent in own if agent not in namesakes] for side, own in sides.items()}
    for name, own in sides.items():
        if own:
            if teams:
                name = _commonest_role(own) if name == "team" else name
            if teams.setdefault(name, own) is not own:
                raise InputError(f"teams: agent '{own[0]}' is in no team")
    return teams


def _role(agent: str) -> str:
    return re.sub(r"[-_ ]?\d+$", "", agent) or "agent"


def _commonest_role(agents: Sequence[str]) -> str:
    roles = list(map(_role, agents))
    return max(roles, key=roles.count)


def _sides(env: BatchedEnv, agents: Sequence[str]) -> dict[str, list[str]]:
    roles: dict[str, list[str]] = {}
    for agent in agents:
        roles.setdefault(_role(agent), []).append(agent)
    rewards = _random_rewards(env) if len(agents) > 1 else {}

    def opposed(first: Sequence[str], second: Sequence[str], threshold: float) -> bool:
        ours, theirs = (
            np.ma.masked_invalid([rewards[a] for a in own]).mean(0).filled(np.nan) for own in (first, second)
        )
        return _correlation(ours, theirs) < threshold

    groups: list[list[str]] = []
    for own in roles.values():
        rivals = any(opposed([one], [other], OPPOSED_NAMESAKES) for one, other in combinations(own[:8], 2))
        groups += [[agent] for agent in own] if rivals else [own]
    sides: list[list[str]] = []
    for group in groups:
        allies = next((side for side in sides if not opposed(side, group, OPPOSED)), None)
        if allies is None:
            sides.append(allies := [])
        allies += group
    if len(sides) == 1:
        return {"team": list(agents)}
    names = [_commonest_role(side) for side in sides]
    return {name if names.count(name) == 1 else side[0]: side for name, side in zip(names, sides, strict=True)}


def _random_rewards(env: BatchedEnv) -> dict[str, np.ndarray]:
    """By agent; NaN on the steps that it did not act in."""
    agents = env.spec.everyone.agents
    rows, acted, shared, unequal = [np.full(len(agents), np.nan)], np.zeros(len(agents), bool), 0, False
    with suppress(TrainingError):  # the run reports a fault when it gets there, and keeps its work until then
        for out in random_play(env, PROBE_STEPS, PROBE_SECONDS):
            if out.elapsed[0]:
                paid = out.individual_reward[0, acted]
                rows.append(np.where(acted, out.individual_reward[0], np.nan))
                unequal |= bool((paid != paid[0]).any())
                shared += bool(acted.all() and paid[0])
                if shared >= SHARED_REWARDS and not unequal:
                    break
            acted = out.alive[0].copy()
    return dict(zip(agents, np.transpose(rows), strict=True))


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """The weaker of that of the rewards and that of their changes: slow drifts alone can look opposed by chance."""
    both = np.array([first, second])
    both = both[:, np.isfinite(both).all(0)]
    if both.shape[1] < MIN_STEPS:
        return 0.0
    with np.errstate(invalid="ignore", divide="ignore"):  # a constant reward has none
        return float(np.nan_to_num([np.corrcoef(both)[0, 1], np.corrcoef(np.diff(both))[0, 1]]).max())
