"""A whole report: one self-contained page, and its figures, tables and data as files."""

from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from rl_service import __version__
from rl_service.files import FORMAT, write_json, write_text
from rl_service.reports.comparison import compare
from rl_service.reports.data import DATA, check_replaceable, data_files
from rl_service.reports.figures import write_figures
from rl_service.reports.formats import to_csv, to_latex, to_markdown
from rl_service.reports.loading import load_settings
from rl_service.reports.notes import cautions, conditions
from rl_service.reports.records import Setting
from rl_service.reports.tables import make_tables
from rl_service.runs.directory import read_identity

PAGE, MANIFEST, FIGURES, TABLES = "report.html", "report.json", "figures", "tables"
FOLDERS = (FIGURES, TABLES, DATA)


class Report:
    """Bad input is refused on construction, before anything is written."""

    def __init__(self, settings: Sequence[Setting], metric: str | None, threshold: float | None) -> None:
        self.tasks = compare(settings, metric, threshold)
        self.tables = make_tables(self.tasks, threshold)
        self.cautions = list(cautions(settings, self.tasks))
        self.conditions = list(conditions(settings, self.tasks))

    def write(self, out: Path) -> Path:
        check_replaceable(out)
        earlier = (read_identity(out / MANIFEST) or {}).get("files", [])
        for folder in FOLDERS:
            (out / folder).mkdir(parents=True, exist_ok=True)
        drawings = write_figures(self.tasks, out / FIGURES)
        texts = data_files(self.tasks) if self.tasks else {}
        for name, table in self.tables.items():
            for kind, text in (("csv", to_csv(table.records)), ("md", to_markdown(table)), ("tex", to_latex(table))):
                texts[f"{TABLES}/{name}.{kind}"] = text
        for name, text in texts.items():
            write_text(out / name, text)
        files = [*(f"{FIGURES}/{name}.{kind}" for name in drawings for kind in ("png", "pdf")), *texts]
        images = {name: b64encode((out / FIGURES / f"{name}.png").read_bytes()).decode() for name in drawings}
        templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
        page = templates.get_template("page.html").render(
            vars(self), drawings=drawings, images=images, version=__version__
        )
        write_text(out / PAGE, page)
        for path in [path for folder in FOLDERS for path in (out / folder).iterdir()]:
            if (name := path.relative_to(out).as_posix()) in earlier and name not in files:
                path.unlink()  # or it would pass for part of this report
        write_json(out / MANIFEST, {"format": FORMAT, "files": files})
        return out / PAGE


def write_report(
    sweep_dirs: Sequence[Path], out: Path, metric: str | None = None, threshold: float | None = None
) -> Path:
    """Report on sweeps, runs, folders of them or earlier reports, finished or not. Returns the page."""
    return Report(load_settings((str(path), path) for path in sweep_dirs), metric, threshold).write(out)
