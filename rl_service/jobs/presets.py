"""The `default` and `paper` presets, which policies/presets.yaml holds."""

from functools import cache
from pathlib import Path
from typing import Any

from rl_service.contract.specs import TeamSpec
from rl_service.jobs.files import parse_yaml

PRESETS = Path(__file__).parents[1] / "policies" / "presets.yaml"
FEW_AGENTS, FEW_VALUES = 4, 16_384
ARMIES = {"smax_many": 6, "smax_large": 16}
CROWD, THRONG = 16, 40  # agents


@cache
def _presets() -> dict[str, Any]:
    return parse_yaml(PRESETS.read_bytes(), PRESETS.name)


def preset_layers(algorithm: str, preset: str) -> dict[str, dict[str, Any]]:
    return _presets()["algorithms"].get(algorithm, {}).get(preset, {})


def preset_settings(
    algorithm: str, preset: str, task: str, team: TeamSpec, long: bool = False, batched: bool = False
) -> dict[str, Any]:
    """`steps` and `training` settings: those for all tasks, then for the kind of action, then for this task."""
    if task == "outside":
        is_large = bool(team.image_shape) or team.size * team.observation_size > FEW_VALUES
        by_task = [task, *["outside_many"] * (team.size > FEW_AGENTS), *["outside_long"] * long]
        by_task += ["outside_large"] * is_large + ["outside_batched"] * batched
    elif task in ("smax", "smac"):
        by_task = ["built_in", "smax", *(layer for layer, fewer in ARMIES.items() if team.size > fewer)]
        by_task += ["smac"] * (task == "smac")
    else:
        by_task = ["built_in", task]
    if team.size > CROWD and "smax" not in by_task:
        by_task += ["crowd", *["throng"] * (team.size > THRONG), f"{task}_crowd"]
    settings: dict[str, Any] = {}
    for layer in ("all", "discrete" if team.discrete else "continuous", *by_task):
        for layers in (_presets()["every_algorithm"][preset], preset_layers(algorithm, preset)):
            settings |= layers.get(layer, {})
    return settings
