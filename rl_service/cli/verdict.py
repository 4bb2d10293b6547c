"""One plain line for a run that did not work."""

from collections.abc import Mapping
from typing import Any


def verdict(evaluation: Mapping[str, Any], updates: int | None = None) -> str | None:
    """None if there is nothing to say. Results of format 1 hold neither of the figures that this reads."""
    if updates == 0:
        return "The policy was never updated: the run ended before its first update. Give it more `steps`."
    if evaluation.get("beats_random") is False:
        return (
            f"The policy is no better than random play: its return is {evaluation['return_mean']:.6g} against "
            f"{evaluation['random_return_mean']:.6g}, which is no clear lead in {evaluation['episodes']:,} episodes."
        )
    return None
