"""Every job in tune_jobs/ is valid as it stands, and as published."""

from collections import Counter

import pytest
from support import cli

from rl_service.jobs.files import bundled_jobs, load_job
from rl_service.sweeps.grid import parse_grid

PUBLISHED = {  # tasks, methods or values of λ₂, and seeds
    "masac_lv_predator_prey": (2, 6, 8),
    "masac_lv_box": (4, 6, 8),
    "lambda2_predator_prey": (1, 5, 8),
    "lambda2_box": (1, 5, 8),
    "mrrc_grid": (6, 8, 7),
    "mrrc_starcraft": (6, 8, 7),
}


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("name", bundled_jobs())
def test_it_validates(name, preset, monkeypatch):
    if preset == "paper":  # published replay sizes may be too large for this machine; a dry run contacts no cluster
        monkeypatch.setenv("RAY_ADDRESS", "auto")
    status, out, err = cli("sweep", name, f"preset={preset}", "--dry-run")
    assert status == 0 and "Trials: " in out, err
    assert bundled_jobs()[name].read_text(encoding="utf-8").startswith("# ")


@pytest.mark.parametrize("name", PUBLISHED)
def test_it_has_the_size_of_the_papers_experiment(name):
    tasks, methods, seeds = PUBLISHED[name]
    grid = parse_grid(load_job([name]), {})
    by_task = Counter(repr(cell.job["env_config"]) for cell in grid.cells)
    assert (list(by_task.values()), len(grid.seeds)) == ([methods] * tasks, seeds)


def test_one_override_moves_starcraft_to_the_real_game():
    cells = parse_grid(load_job(["mrrc_starcraft", "env=smac"]), {"env": "smac"}).cells
    assert (len(cells), {cell.job["env"] for cell in cells}) == (48, {"smac"})
