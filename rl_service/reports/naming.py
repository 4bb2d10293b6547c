"""What tasks, settings and metrics are called in a report."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from rl_service.policies import METHODS, PAPER_NAMES
from rl_service.reports.records import as_key

Job = Mapping[str, Any]  # by dotted key

NAMES = {
    "box_pushing": "Box-pushing",
    "predator_prey": "Predator-prey",
    "grid_predator_prey": "Grid predator-prey",
    "crosswind": "Crosswind",
    "lure": "Lure",
    "spread": "Spread",
    "matrix_game": "Matrix game",
    "smax": "SMAX",
    "smac": "SMAC",
    **{name: name.upper().replace("_", "-") for name in METHODS},
    **{name: published for published, name in PAPER_NAMES.items()},
}
METRIC_NAMES = {
    "return_mean": "Return",
    "sampled_return_mean": "Return, sampled actions",
    "episode_length": "Episode length",
    "success_rate": "Success rate",
    "steps_to_target": "Steps to target",
    "captures": "Captures",
    "collisions": "Collisions",
    "win_rate": "Win rate",
}
SYMBOLS = {"lambda1": "λ₁", "lambda2": "λ₂"}
DERIVED = ("training.schedule_steps", "evaluation.every")  # by default these follow `steps`


def metric_name(metric: str) -> str:
    return METRIC_NAMES.get(metric, metric)


def key_name(key: str) -> str:
    short = re.sub(r"^(training|env_config|resources|fingerprint)\.", "", key)
    return SYMBOLS.get(short, short)


def value_text(value: Any, digits: int = 12) -> str:
    if isinstance(value, list):
        return f"[{', '.join(value_text(part, digits) for part in value)}]"
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    return value if isinstance(value, str) else as_key(value)


def assignments(job: Job, keys: Sequence[str], digits: int = 12) -> list[str]:
    return [f"{key_name(key)}={value_text(job[key], digits)}" for key in keys if key in job]


def title(job: Job, subject: str, keys: Sequence[str], digits: int = 12) -> str:
    """The job's algorithm or env, then these settings: `MASAC-LV, λ₂=0.4`."""
    return ", ".join([NAMES.get(job[subject], str(job[subject])), *assignments(job, keys, digits)])


def differing_keys(jobs: Sequence[Job]) -> list[str]:
    keys = dict.fromkeys(key for job in jobs for key in job)
    return [key for key in keys if any(job.get(key, ...) != jobs[0].get(key, ...) for job in jobs)]


def telling_keys(jobs: Sequence[Job], always: Collection[str]) -> list[str]:
    """Enough keys to tell these jobs apart. Two presets differ in dozens, of which `preset` says it all."""

    def kinds(keys: list[str]) -> int:
        return len({as_key([job.get(key, ...) for key in keys]) for job in jobs})

    differing = differing_keys(jobs)
    chosen = [key for key in differing if key in always]
    for key in sorted(differing, key=lambda key: (key != "preset", key in DERIVED or key.startswith("fingerprint."))):
        if kinds([*chosen, key]) > kinds(chosen):
            chosen.append(key)
    return chosen


def titles(jobs: Sequence[Job], subject: str, keys: Sequence[str]) -> list[str]:
    """Distinct titles, with numbers no longer than that takes."""
    for digits in (3, 6, 17):
        texts = [title(job, subject, keys, digits) for job in jobs]
        if len(set(texts)) == len(texts):
            return texts
    return [f"{text} #{number}" for number, text in enumerate(texts, 1)]
