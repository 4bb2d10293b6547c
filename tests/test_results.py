"""What is published in results/ is whole, and is what its job files ask for."""

import json
from collections import Counter

import pytest
from support import TESTS

from rl_service.jobs.files import flattened, load_job
from rl_service.reports.loading import load_settings
from rl_service.sweeps.grid import parse_grid

PARTS = sorted(path.parent for path in TESTS.parent.glob("results/*/data"))


def is_of(cell, setting):
    """A search adds what it chose to its cell's label."""
    return setting.label.startswith(f"{cell.label} ") if setting.role == "confirmation" else setting.label == cell.label


def test_every_job_file_has_been_published():
    assert PARTS and {path.parent for path in TESTS.parent.glob("results/*/*.yaml")} == set(PARTS)


@pytest.mark.parametrize("part", PARTS, ids=lambda part: part.name)
def test_every_seed_of_every_setting_has_a_curve_and_a_result(part):
    published, found = load_settings([(part.name, part)]), Counter()
    for path in part.glob("*.yaml"):
        grid = parse_grid(load_job([str(path)]), {})
        for cell in grid.cells:
            asked = json.loads(json.dumps(flattened(cell.job | {"resources": {}})))
            on_seeds = [own for own in published if list(own.runs) == grid.seeds]
            settings = [own for own in on_seeds if is_of(cell, own) and asked.items() <= own.job.items()]
            assert 1 <= len(settings) <= grid.confirmed
            for setting in settings:
                steps = setting.job["steps"]
                assert all(run.result and run.rows[-1]["env_steps"] >= steps for run in setting.runs.values())
            found.update(settings)
    assert found == Counter(published)
