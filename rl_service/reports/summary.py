"""A sweep's summary.csv."""

from pathlib import Path
from typing import Any

from rl_service.helpers.files import write_text
from rl_service.reports.comparison import default_metric
from rl_service.reports.formats import to_csv
from rl_service.reports.loading import load_settings
from rl_service.reports.statistics import averages
from rl_service.reports.tables import estimate_columns


def write_summary(sweep_dir: Path, out_file: Path) -> None:
    """A row for each setting, started or not, a search's own trials included."""
    settings = load_settings([(str(sweep_dir), sweep_dir)])
    keys = dict.fromkeys(["algorithm", "env", "steps", *(key for setting in settings for key in setting.swept)])
    records: list[dict[str, Any]] = []
    for setting in settings:
        metric, values = default_metric(setting.metrics), setting.swept | setting.job
        records.append(
            {
                "label": setting.label,
                "role": setting.role,
                **{key: values.get(key) for key in keys},
                "planned_seeds": len(setting.runs),
                "finished_seeds": len(setting.results),
                "metric": metric if setting.results else None,
                **estimate_columns(averages(setting.scores(metric))),
                **setting.means,
            }
        )
    write_text(out_file, to_csv(records))
