"""How sampling scales with env runners, and what each runner and each byte costs the driver."""

import time
from typing import Any

import numpy as np
import typer
from gymnasium import spaces

from rl_service import VDNConfig, start_ray
from rl_service.contract.specs import EnvSpec
from rl_service.envs import BatchedEnv

AGENTS, COPIES, ROLLOUT_LENGTH = ("first", "second"), 32, 8


class Waiting(BatchedEnv):
    """Each copy waits for a simulator that is somewhere else."""

    def __init__(self, copies: int, seed: Any, wait: float, size: int) -> None:
        observations = dict.fromkeys(AGENTS, spaces.Box(-1, 1, (size,)))
        super().__init__(EnvSpec(observations, dict.fromkeys(AGENTS, spaces.Discrete(2)), 100), copies, seed)
        self.wait = wait

    def start(self, copies: np.ndarray) -> None:
        pass

    def advance(self, copies: np.ndarray, actions: np.ndarray) -> None:
        for _ in copies:
            time.sleep(self.wait)


def measure(runners: int, wait: float, size: int, seconds: float) -> tuple[float, float, int]:
    """Steps a second; and for one round, the driver's CPU seconds and the bytes that it receives."""
    settings = {"num_envs": COPIES, "rollout_length": ROLLOUT_LENGTH, "warmup_steps": 10**9, "replay_size": 1000}
    config = (
        VDNConfig().environment(Waiting, env_config={"wait": wait, "size": size}).training(**settings, actor_width=8)
    )
    algorithm = config.env_runners(num_env_runners=runners).build_algo()
    for _ in range(3):
        algorithm.training_step()
    first_step, started, cpu, rounds = algorithm.env_steps, time.perf_counter(), time.process_time(), 0
    while time.perf_counter() - started < seconds:
        algorithm.training_step()
        rounds += 1
    speed = (algorithm.env_steps - first_step) / (time.perf_counter() - started)
    cpu = (time.process_time() - cpu) / rounds
    received = sum(array.nbytes for array in algorithm.rounds.sample.fragments["team"].arrays().values())
    algorithm.stop()
    return speed, cpu, received


def main(seconds: float = 8.0) -> None:
    start_ray(cpus=8)
    (one, one_cpu, small), (eight, eight_cpu, _) = (measure(runners, 0.005, 16, seconds) for runners in (1, 8))
    print(f"5 ms a step: 1 runner {one:.0f} steps/s, 8 runners {eight:.0f} steps/s, {eight / one:.1f}×")
    print(f"Driver CPU a round: {one_cpu * 1e3:.1f} ms with 1 runner, {eight_cpu * 1e3:.1f} ms with 8")
    _, large_cpu, large = measure(1, 0.005, 16_384, seconds)
    print(f"For each further runner: {(eight_cpu - one_cpu) / 7 * 1e3:.2f} ms a round")
    print(f"For each MB: {(large_cpu - one_cpu) / (large - small) * 1e9:.2f} ms")


if __name__ == "__main__":
    typer.run(main)
