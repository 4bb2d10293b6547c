"""`rl-service report`"""

from contextlib import ExitStack

from rl_service.cli.console import say
from rl_service.helpers.uris import shown
from rl_service.reports.folder import OWN_NAMES, PAGE
from rl_service.reports.loading import FILES, load_settings
from rl_service.reports.report import Report
from rl_service.storage.locations import inside, is_uri
from rl_service.storage.workspace import claimed, readable


def report_command(sweeps: list[str], out: str | None, metric: str | None, threshold: float | None) -> None:
    with ExitStack() as copies:
        settings = load_settings(
            (
                shown(sweep) if is_uri(sweep) else sweep,
                copies.enter_context(readable(sweep, lambda name: name.endswith(FILES))),
            )
            for sweep in sweeps
        )
    report = Report(settings, metric, threshold)
    with claimed(out or inside(sweeps[0], "report"), lambda name: name.partition("/")[0] in OWN_NAMES) as workspace:
        report.write(workspace.path, workspace.publish)
    for caution in report.cautions:
        say(caution)
    print(f"The report is {inside(workspace.name, PAGE)}, with its figures, tables and data beside it")
