"""How many steps a second a job trains at, once it has begun to learn."""

from collections.abc import Callable
from time import process_time
from typing import Any

from rl_service import algorithm_classes
from rl_service.policies import method_class
from rl_service.policies.method import OffPolicySettings


def build(algorithm: str, **job: Any) -> Any:
    return algorithm_classes(algorithm)[1]().job(**job).build_algo()


def learning(algorithm: str, **job: Any) -> Any:
    at_once = {"warmup_steps": 0} if issubclass(method_class(algorithm).Settings, OffPolicySettings) else {}
    built = build(algorithm, **job | {"training": at_once | job.get("training", {})})
    for _ in range(2):  # until replay holds a window, and the tapes are recorded
        built.training_step()
    return built


def steps_per_second(built: Any, seconds: float, clock: Callable[[], float] = process_time) -> float:
    """Stops the algorithm afterwards."""
    first_step, began = built.env_steps, clock()
    while (spent := clock() - began) < seconds:
        built.training_step()
    built.stop()
    return (built.env_steps - first_step) / spent
