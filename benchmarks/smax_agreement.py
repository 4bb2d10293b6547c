"""Compare `smax` with JaxMARL's SMAX, step by step and in scripted play. Exits with status 1 if they disagree."""

import argparse
import subprocess
import sys
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, get_args

import numpy as np
from scipy.stats import ks_2samp
from smax_scripts import SCRIPTS, Script, play

from rl_service.envs import EnvMaker
from rl_service.envs.smax_rules import ATTACK, NOBODY, Map, World

MAPS = get_args(Map)
PEER_EPISODE_LIMIT = 101  # JaxMARL checks its limit of 100 before it counts the step
TOLERANCE = 1e-3  # JaxMARL computes in float32, and crowded units amplify its rounding
ROUNDING = 1e-5  # of a position, over the ticks of a step
STANDARD_ERRORS = 4
WEST = 3
Arrays = dict[str, np.ndarray]


class Move(NamedTuple):
    """All that decides one step."""

    world: World
    actions: np.ndarray
    word: int  # fixes every random draw of the step


def inject_draw(env: Any, word: int) -> float:
    """Make the next 312 random numbers of `env` one and the same: a Mersenne Twister whose words are all equal."""
    env.rng.bit_generator.state = {
        "bit_generator": "MT19937",
        "state": {"key": np.full(624, word, np.uint32), "pos": 0},
    }
    return env.rng.random()


def snapshot(env: Any) -> Arrays:
    world, allies = env.world, env.spec.everyone.size
    alive, orders = world.health[0] > 0, world.action[0, allies:]
    return {
        "position": world.position[0].copy(),
        "health": world.health[0].copy(),
        "cooldown": world.cooldown[0] * alive,
        "goal": world.goal[0, allies:].copy(),
        "target": np.where(alive[allies:] & (orders >= ATTACK), orders - ATTACK, NOBODY),
    }


def take(env: Any, move: Move, nudge: np.ndarray | float = 0) -> Arrays:
    """The outcome of a move, with the units `nudge` away from their places."""
    env.world = deepcopy(move.world)
    env.world.position[...] += nudge
    inject_draw(env, move.word)
    env.advance(np.arange(1), move.actions)
    out = env.out
    return snapshot(env) | {
        "observation": out.observation[0],
        "mask": out.action_mask[0],
        "alive": out.alive[0],
        "state": out.state[0],
        "reward": out.team_reward[0, 0],
        "terminated": out.terminated[0],
    }


def record(env: Any, steps: int) -> tuple[list[Move], Arrays]:
    """Moves from noisy scripted play, and the same for the peer. Some allies run into the wall."""
    rng, scripts = np.random.default_rng(0), list(SCRIPTS.values())
    moves, rows = [], []
    while len(moves) < steps:
        env.rng = np.random.Generator(np.random.MT19937(rng.integers(2**32)))
        out, script = env.reset(), scripts[rng.integers(len(scripts))]
        deserters = rng.random(out.alive.shape) < 0.03
        while len(moves) < steps and not (out.terminated[0] or out.truncated[0]):
            actions = np.where(deserters, WEST, script(out.observation, out.action_mask, rng))
            noise = rng.integers(out.action_mask.shape[-1], size=actions.shape)  # legal or not
            actions = np.where(rng.random(actions.shape) < 0.03, noise, actions)
            moves.append(Move(deepcopy(env.world), actions, rng.integers(2**32)))
            draw = inject_draw(env, moves[-1].word)
            rows.append(snapshot(env) | {"actions": actions[0], "elapsed": out.elapsed[0], "draw": draw})
            rows[-1]["kind"] = env.world.kind[0].copy()
            env.step(actions)
    return moves, {name: np.stack([row[name] for row in rows]) for name in rows[0]}


def scripted(map_name: str, script: Script, episodes: int) -> Arrays:
    env = EnvMaker("smax", {"map": map_name, "episode_limit": PEER_EPISODE_LIMIT})(episodes, 0)

    def step(actions: np.ndarray) -> tuple[np.ndarray, ...]:
        out = env.step(actions)
        ended, won = out.terminated | out.truncated, out.metrics[:, 0] > 0
        return out.observation, out.action_mask, out.team_reward[:, 0], ended, won

    out = env.reset()
    return play(script, out.observation, out.action_mask, step)


def steps_agree(env: Any, moves: list[Move], theirs: Arrays) -> bool:
    """Rounding can put a unit on the other side of a range. Such a step must agree after a nudge of that size."""

    def differences(index: int, nudge: np.ndarray | float = 0) -> list[str]:
        ours = take(env, moves[index], nudge)
        return [name for name in ours if not np.allclose(ours[name], theirs[name][index], rtol=0, atol=TOLERANCE)]

    nudges = np.random.default_rng(0).uniform(-ROUNDING, ROUNDING, (50, *env.world.position.shape))
    doubtful = [index for index in range(len(moves)) if differences(index)]
    wrong = [index for index in doubtful if all(differences(index, nudge) for nudge in nudges)]
    print(
        f"  {len(moves)} steps ({theirs['terminated'].sum()} endings, {(theirs['reward'] > 1).sum()} wins): "
        f"{len(doubtful) - len(wrong)} differ by rounding, {len(wrong)} otherwise"
    )
    if wrong:
        print(f"    the first is step {wrong[0]}, in {', '.join(differences(wrong[0]))}")
    return not wrong


def scores_agree(script: str, ours: Arrays, theirs: Arrays) -> bool:
    agree, cells = True, []
    for score in ("win rate", "return", "length"):
        mine, peer = ours[score], theirs[f"{script}/{score}"]
        close = abs(mine.mean() - peer.mean()) <= STANDARD_ERRORS * np.sqrt((mine.var() + peer.var()) / len(mine))
        cells.append(f"{score} {mine.mean():.3f} | {peer.mean():.3f}{'' if close else ' DIFFERS'}")
        agree &= close
    print(f"  {script:7}{', '.join(cells)}")
    return agree


def starts_agree(map_name: str, theirs: Arrays) -> bool:
    """By Kolmogorov–Smirnov tests, on where and what the first and the last unit are, and on gaps between units."""

    def figures(position: np.ndarray, kind: np.ndarray) -> list[np.ndarray]:
        pairs = [(0, 1), (0, kind.shape[1] // 2), (0, -1), (-1, -2)]
        gaps = [np.linalg.norm(position[:, one] - position[:, other], axis=-1) for one, other in pairs]
        same = [kind[:, one] == kind[:, other] for one, other in pairs]
        return [*position[:, 0].T, *position[:, -1].T, kind[:, 0], kind[:, -1], *gaps, *same]

    env = EnvMaker("smax", {"map": map_name})(len(theirs["start/kind"]), 0)
    env.reset()
    both = figures(env.world.position, env.world.kind), figures(theirs["start/position"], theirs["start/kind"])
    least = min(
        ks_2samp(*(np.round(side.astype(float), 3) for side in pair)).pvalue for pair in zip(*both, strict=True)
    )
    print(f"  starts: the least p of {len(both[0])} figures is {least:.2g}")
    return least > 1e-4


def compare(map_name: str, peer_python: str, steps: int, episodes: int) -> bool:
    print(f"{map_name} (ours | JaxMARL's)", flush=True)
    env = EnvMaker("smax", {"map": map_name})(1, 0)
    moves, inputs = record(env, steps)
    with TemporaryDirectory() as directory:
        steps_file, results_file = Path(directory, "steps.npz"), Path(directory, "results.npz")
        np.savez(steps_file, **inputs)
        command = [peer_python, Path(__file__).with_name("smax_peer.py"), map_name, str(episodes)]
        if subprocess.run([*command, steps_file, results_file], stdout=subprocess.DEVNULL).returncode:
            sys.exit(f"{peer_python} could not run JaxMARL; it needs jaxmarl==0.2.0")
        theirs = dict(np.load(results_file))
    verdicts = [steps_agree(env, moves, theirs), starts_agree(map_name, theirs)]
    verdicts += [scores_agree(name, scripted(map_name, script, episodes), theirs) for name, script in SCRIPTS.items()]
    return all(verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True, help="a Python that has jaxmarl 0.2.0")
    parser.add_argument("--maps", nargs="+", choices=MAPS, default=MAPS)
    parser.add_argument("--steps", type=int, default=2000, help="steps to compare one by one, on each map")
    parser.add_argument("--episodes", type=int, default=256, help="episodes of each script, on each map")
    options = parser.parse_args()
    failed = [name for name in options.maps if not compare(name, options.peer_python, options.steps, options.episodes)]
    if failed:
        sys.exit(f"Disagreement on {', '.join(failed)}")
    print("The simulators agree")


if __name__ == "__main__":
    main()
