"""`rl-service list`"""

import json
from collections.abc import Mapping
from typing import Any

from rl_service.cli.console import print_table
from rl_service.envs import TASKS, task_class
from rl_service.helpers.errors import InputError, suggestion
from rl_service.helpers.names import match_name
from rl_service.helpers.settings import Settings
from rl_service.jobs.files import bundled_jobs
from rl_service.jobs.presets import preset_layers
from rl_service.jobs.schema import SECTIONS, Job, TeamJob
from rl_service.policies import METHODS, PAPER_NAMES, method_class, method_name

JOB_SECTIONS: dict[str, type[Settings]] = {
    "": Job,
    **{f"{name}.": kind for name, kind in SECTIONS.items()},
    "teams.NAME.": TeamJob,
}


def list_command(name: str | None) -> None:
    if name is None:
        _list_everything()
    elif task := match_name(name, TASKS):
        print_table(f"{task}: {_summary(task_class(task))}", _settings(task_class(task).Settings, "env_config."))
    elif job := match_name(name.removesuffix(".yaml"), bundled_jobs()):
        print(bundled_jobs()[job].read_text(encoding="utf-8"), end="")
    elif name == "job":
        print_table(
            "The keys of a job", [row for prefix, kind in JOB_SECTIONS.items() for row in _settings(kind, prefix)]
        )
    elif ":" in name or match_name(name, [*METHODS, *PAPER_NAMES]):
        _list_algorithm(method_name(name))
    else:
        raise InputError(f"nothing is called '{name}'; {suggestion(name, [*METHODS, *TASKS, *bundled_jobs(), 'job'])}")


def _list_everything() -> None:
    methods = {name: method_class(name) for name in METHODS}
    print_table("Algorithms", [(name, ", ".join(kind.action_kinds), _summary(kind)) for name, kind in methods.items()])
    print_table("Environments", [(name, _summary(task_class(name))) for name in TASKS])
    first_lines = {name: path.read_text(encoding="utf-8").partition("\n")[0] for name, path in bundled_jobs().items()}
    print_table("Bundled jobs", [(name, line.removeprefix("# ")) for name, line in first_lines.items()])
    print("`rl-service list NAME` shows one's settings, and `rl-service list job` the keys of a job.")


def _list_algorithm(name: str) -> None:
    kind, default = method_class(name), preset_layers(name, "default")
    print_table(
        f"{name}: {_summary(kind)}",
        _settings(kind.Settings, "training.", default.get("all", {}) | {"schedule_steps": None}),
    )
    if kind.searched:
        print(f"A search with no `space` varies {', '.join(kind.searched)}.\n")
    for preset in ("default", "paper"):
        layers = {
            key: layer for key, layer in preset_layers(name, preset).items() if (preset, key) != ("default", "all")
        }
        rows = [(key, ", ".join(f"{k}={_text(v)}" for k, v in layer.items())) for key, layer in layers.items()]
        if rows:
            print_table(f"What preset={preset} changes, by task", rows)


def _settings(kind: type[Settings], prefix: str, preset: Mapping[str, Any] | None = None) -> list[tuple[str, ...]]:
    defaults = {key: field.default for key, field in kind.model_fields.items()} | dict(preset or {})
    return [
        (prefix + key, "required" if field.is_required() else _text(defaults[key]), field.description or "")
        for key, field in sorted(kind.model_fields.items())
    ]


def _text(value: Any) -> str:
    return "" if isinstance(value, Settings) else value if isinstance(value, str) else json.dumps(value)


def _summary(kind: type) -> str:
    return (kind.__doc__ or "").partition("\n")[0]
