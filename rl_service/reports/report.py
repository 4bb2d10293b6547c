"""A whole report: one self-contained page, and its figures, tables and data as files."""

from base64 import b64encode
from collections.abc import Callable, Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from rl_service import __version__
from rl_service.reports.comparison import compare
from rl_service.reports.data import data_files
from rl_service.reports.figures import draw_figures
from rl_service.reports.folder import FIGURES, PAGE, TABLES, replace_report
from rl_service.reports.formats import to_csv, to_latex, to_markdown
from rl_service.reports.loading import load_settings
from rl_service.reports.notes import cautions, conditions
from rl_service.reports.records import Setting
from rl_service.reports.tables import make_tables


class Report:
    """Bad input is refused on construction, before anything is written."""

    def __init__(self, settings: Sequence[Setting], metric: str | None, threshold: float | None) -> None:
        self.tasks = compare(settings, metric, threshold)
        self.tables = make_tables(self.tasks, threshold)
        self.cautions = list(cautions(settings, self.tasks))
        self.conditions = list(conditions(settings, self.tasks))

    def write(self, out: Path, publish: Callable[[], None] = lambda: None) -> Path:
        """`publish` is a `Workspace`'s, if `out` is its working copy."""
        drawings, pictures = draw_figures(self.tasks)
        texts = data_files(self.tasks) if self.tasks else {}
        for name, table in self.tables.items():
            for kind, text in (("csv", to_csv(table.records)), ("md", to_markdown(table)), ("tex", to_latex(table))):
                texts[f"{TABLES}/{name}.{kind}"] = text
        images = {name: b64encode(pictures[f"{name}.png"]).decode() for name in drawings}
        templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
        texts[PAGE] = templates.get_template("page.html").render(
            vars(self), drawings=drawings, images=images, version=__version__
        )
        files = {f"{FIGURES}/{name}": picture for name, picture in pictures.items()}
        replace_report(out, files | {name: text.encode() for name, text in texts.items()}, publish)
        return out / PAGE


def write_report(
    sweep_dirs: Sequence[Path],
    out: Path,
    metric: str | None = None,
    threshold: float | None = None,
    publish: Callable[[], None] = lambda: None,
) -> Path:
    """Report on sweeps, runs, folders of them or earlier reports, finished or not. Returns the page."""
    return Report(load_settings((str(path), path) for path in sweep_dirs), metric, threshold).write(out, publish)
