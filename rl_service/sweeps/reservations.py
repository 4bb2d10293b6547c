"""What a trial reserves in Ray."""

from collections.abc import Sequence

from rl_service.rllib.capacity import Bundle
from rl_service.sweeps.trial import Planned
from rl_service.training.resources import Resources


def least_memory(nodes: Sequence[Bundle]) -> int:
    """Half of a core's share, which every trial reserves at least.

    Tune reuses a worker only for a trial with the very same reservation, and a new worker costs seconds.
    """
    return int(min((node.get("memory", 0) / node["CPU"] for node in nodes if node.get("CPU")), default=0) / 2)


def bundles(planned: Planned, least: int = 0) -> list[Bundle]:
    """Replay lives in every learner."""
    resources = Resources(**planned.job["resources"])
    wanted = [dict(bundle) for bundle in resources.bundles]
    for learner in wanted[-resources.learners :] if resources.learners else wanted[:1]:
        learner["memory"] = max(planned.replay_bytes, least)
    return wanted
