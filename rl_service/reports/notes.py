"""What a reader must know before trusting a report's numbers."""

from collections.abc import Iterable, Iterator, Sequence

from rl_service.envs import TASKS
from rl_service.reports.comparison import Comparison
from rl_service.reports.figures import MAX_PANELS
from rl_service.reports.naming import metric_name
from rl_service.reports.records import SAME_EPISODES, Setting

FEW_SEEDS = 5
NAMED = 6


def _listed(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return "; ".join(distinct[:NAMED]) + (f"; and {len(distinct) - NAMED} more" if len(distinct) > NAMED else "")


def cautions(settings: Sequence[Setting], tasks: Sequence[Comparison]) -> Iterator[str]:
    """What is missing or uneven."""
    compared = [setting for setting in settings if setting.role != "search"]
    planned, finished = sum(len(s.runs) for s in compared), sum(len(s.results) for s in compared)
    if not compared:
        yield "Unfinished: the search has not yet run a winner on fresh seeds, so there is nothing to compare."
    if finished < planned:
        yield (
            f"Unfinished: {finished} of {planned} runs have a result; the rest are running, waiting or failed. "
            "Final scores count only finished runs, and curves every run as far as it got."
        )
    if waiting := _listed(setting.label for setting in compared if not setting.job):
        yield f"Not started: {waiting}."
    counts = [{len(entry.scores) for entry in task.ranked} for task in tasks]
    if unequal := [count for of_task in counts if len(of_task) > 1 for count in of_task]:
        yield f"Unequal seed counts: settings of one task have from {min(unequal)} to {max(unequal)} finished seeds."
    if any(min(of_task, default=FEW_SEEDS) < FEW_SEEDS for of_task in counts):
        yield f"Some settings have fewer than {FEW_SEEDS} seeds, which makes their bootstrap intervals too narrow."
    if budgets := _listed(task.name for task in tasks if len({e.setting.job.get("steps") for e in task.entries}) > 1):
        yield f"Settings trained for different numbers of steps: {budgets}."
    undefined = (t for t in tasks if any(len(e.scores) < len(e.setting.results) for e in t.entries))
    if names := _listed(f"{task.metric} on {task.name}" for task in undefined):
        yield f"Finished runs with no value are left out of: {names}."
    results = ((t.name, run.result or {}) for t in tasks for e in t.entries for run in e.setting.runs.values())
    if names := _listed(name for name, result in results if SAME_EPISODES in result):
        yield f"Every copy of the environment played the same episodes, so intervals show no variety of them: {names}."
    if repeats := sum(setting.repeats for setting in compared):
        yield f"Runs left out because they repeat another's settings and seed: {repeats}."
    if len(tasks) > MAX_PANELS:
        yield f"Figures show the first {MAX_PANELS} of {len(tasks)} tasks; tables hold them all."


def conditions(settings: Sequence[Setting], tasks: Sequence[Comparison]) -> Iterator[str]:
    """How the numbers were measured."""
    sampled = any("sampled_return_mean" in result for setting in settings for result in setting.results)
    yield "Actions were greedy" + (", except in returns marked as sampled." if sampled else ".")
    yield "A return is the undiscounted sum of the team reward over an episode, with no intrinsic part."
    if any(task.job["env"] in TASKS for task in tasks):
        yield "Each built-in task defines its own team reward."
    for rule in ("mean", "sum"):
        outside = (t.name for t in tasks if t.job["env"] not in TASKS and t.job.get("team_reward", "mean") == rule)
        if names := _listed(outside):
            yield f"The team reward is the {rule} of the agents' rewards in: {names}."
    if names := _listed(
        f"{task.job['fingerprint.team']} in {task.name}" for task in tasks if "fingerprint.team" in task.job
    ):
        yield f"Of several teams, the scores are those of: {names}."
    if any(task.job["env"] == "smax" for task in tasks):
        yield "SMAX is a simulator of StarCraft battles, not the game: its results are not comparable with SMAC's."
    if lower := _listed(metric_name(task.metric) for task in tasks if task.sign < 0):
        yield f"{lower}: lower counts as better."
    if searched := sum(len(setting.runs) for setting in settings if setting.role == "search"):
        yield f"The {searched} runs of a search are left out. A setting marked as tuned is its winner, on fresh seeds."
