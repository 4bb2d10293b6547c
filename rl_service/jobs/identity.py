"""When two runs are of the same task, and of the same setting. Resuming, sweeps, MLflow and reports all ask here.

Jobs are compared by dotted key, resolved, and upgraded to today's format, so a key that a release adds changes nothing.
"""

import re
from collections.abc import Mapping
from typing import Any

from rl_service.helpers.errors import InputError
from rl_service.helpers.files import digest, strict_json
from rl_service.jobs.files import flattened

# What a task rests on beside its job: digests of `code`, `spaces` and frozen teams' `weights`, and the scored `team`.
Fingerprint = dict[str, str]

TASK_KEY = re.compile(
    r"env|env_config\..*|episode_limit|team_reward|team_mean_over|adapter|teams\..*\.(agents|policy|script)"
    r"|self_play|evaluation\.opponents|fingerprint\..*"
)
THEN = " then "  # joins the digests of the code that a run went on with
GO_ON = "--allow-changed-code"


def is_placement(key: str) -> bool:
    """Whether it says only where a run is made. `overlap` changes what is learned from."""
    return key.startswith("resources.") and key != "resources.overlap"


def setting_of(job: Mapping[str, Any], fingerprint: Fingerprint) -> dict[str, Any]:
    """By dotted key, all that decides a run's result but its seed."""
    flat = flattened({**job, "fingerprint": fingerprint})
    return {key: value for key, value in flat.items() if key != "seed" and not is_placement(key)}


def task_of(setting: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a setting that must be equal for scores to be compared."""
    return {key: value for key, value in setting.items() if TASK_KEY.fullmatch(key)}


def digest_of(data: Any) -> str:
    return digest(strict_json(data, sort_keys=True).encode())


def first_change(old: Mapping[str, Any], new: Mapping[str, Any], named: list[str] | None = None) -> str | None:
    """The first key, of those `named`, that differs and that a run cannot go on with."""
    for key in {**old, **new}:
        is_named = named is None or any(key == name or key.startswith(f"{name}.") for name in named)
        if is_named and old.get(key) != new.get(key) and key.partition(".")[0] not in ("resources", "steps"):
            return key
    return None


def continued_job(
    stored: dict[str, Any], named_keys: list[str], requested: Mapping[str, Any], resolved: dict[str, Any], owner: str
) -> dict[str, Any]:
    """The stored job, with the new `resources` and any larger `steps`. Any other change is refused.

    Settings that neither command named keep their stored values, so schedules keep their lengths, and a
    preset that was retuned since does not block the run. Nor does an `auto` precision, on another processor.
    """
    old, new = flattened(stored), flattened(resolved)
    asked = flattened(requested)
    new |= {key: old.get(key) for key in new if key.endswith(".precision") and asked.get(key, "auto") == "auto"}
    if key := first_change(old, new, [*named_keys, *asked]):
        raise InputError(
            f"{key} is {new.get(key)!r}, but {owner} has {old.get(key)!r}; restore it, or choose another --out"
        )
    steps = resolved["steps"] if requested.get("steps") else stored["steps"]
    if steps < stored["steps"]:
        raise InputError(f"steps is {steps}, but {owner} has {stored['steps']}; it can only grow")
    return stored | {"steps": steps, "resources": resolved["resources"]}


def has_other_code(stored: Fingerprint, now: Fingerprint) -> bool:
    return "code" in stored and stored["code"].rpartition(THEN)[2] != now.get("code")


def continued_fingerprint(stored: Fingerprint, now: Fingerprint, owner: str, allow_changed_code: bool) -> Fingerprint:
    """The fingerprint to go on with. What was not stored is taken to be as it is now."""
    for part, change in (
        ("spaces", "env: its agents or their spaces have changed"),
        ("weights", "teams: a frozen team's saved policy has changed"),
    ):
        if stored.get(part, now.get(part)) != now.get(part):
            raise InputError(f"{change} since {owner} began; put that back, or choose another --out")
    if has_other_code(stored, now):
        if not allow_changed_code:
            raise InputError(
                f"env: the code of the environment, or of a team's script, has changed since {owner} began; put it "
                f"back, choose another --out, or add {GO_ON} to go on with it"
            )
        return now | {"code": f"{stored['code']}{THEN}{now.get('code')}"}
    return now | stored
