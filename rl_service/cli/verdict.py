"""One plain line for a run that did not work, and one for a test that says less than it seems to."""

from collections.abc import Mapping
from typing import Any

SAME_EPISODES = (
    "Every copy of the environment played the same episodes, so these figures rest on that sample alone. "
    "If episodes should vary, draw them from the seed given to reset()."
)


def verdict(evaluation: Mapping[str, Any], updates: int | None = None) -> str:
    """Empty if there is nothing to say. Results of format 1 hold none of the figures that this reads."""
    return "\n".join(filter(None, [evaluation.get("same_episodes") and SAME_EPISODES, _failure(evaluation, updates)]))


def _failure(evaluation: Mapping[str, Any], updates: int | None) -> str | None:
    if updates == 0:
        return "The policy was never updated: the run ended before its first update. Give it more `steps`."
    if evaluation.get("beats_random") is False:
        return (
            f"The policy is no better than random play: its return is {evaluation['return_mean']:.6g} against "
            f"{evaluation['random_return_mean']:.6g}, which is no clear lead in {evaluation['episodes']:,} episodes."
        )
    return None
