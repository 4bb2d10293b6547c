"""What is published in results/ is whole, and is what its job files ask for."""

import json
from collections import Counter

import pytest
from support import TESTS

from rl_service.jobs.files import flattened, load_job
from rl_service.reports.loading import load_settings
from rl_service.sweeps.grid import parse_grid

PARTS = sorted(path.parent for path in TESTS.parent.glob("results/*/data"))


def test_every_job_file_has_been_published():
    assert PARTS and {path.parent for path in TESTS.parent.glob("results/*/*.yaml")} == set(PARTS)


@pytest.mark.parametrize("part", PARTS, ids=lambda part: part.name)
def test_every_seed_of_every_setting_has_a_curve_and_a_result(part):
    published, found = load_settings([(part.name, part)]), Counter()
    for path in part.glob("*.yaml"):
        grid = parse_grid(load_job([str(path)]), {})
        for cell in grid.cells:
            asked = json.loads(json.dumps(flattened(cell.job | {"resources": {}})))
            [setting] = [own for own in published if own.label == cell.label and asked.items() <= own.job.items()]
            assert list(setting.runs) == grid.seeds
            assert all(
                run.result and run.rows[-1]["env_steps"] >= setting.job["steps"] for run in setting.runs.values()
            )
            found[setting] += 1
    assert found == Counter(published)
