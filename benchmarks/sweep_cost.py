"""Times a few seconds of each setting of a sweep, and prints what training all its trials would cost on this machine.

python benchmarks/sweep_cost.py mrrc_starcraft env_config.map=2s3z
"""

import typer
from rates import learning, steps_per_second
from tables import print_row

from rl_service.jobs.files import load_job, names_file, parse_overrides
from rl_service.sweeps.grid import parse_grid


def main(arguments: list[str], seconds: float = 2) -> None:
    grid = parse_grid(load_job(arguments), parse_overrides([word for word in arguments if not names_file(word)]))
    print_row("Setting", "Steps/s", "Runs", "Core-hours", header=True)
    total = 0.0
    for cell in grid.cells:
        built = learning(**cell.job)
        rate = steps_per_second(built, seconds)
        total += (hours := grid.trials_per_cell * built.plan.steps / rate / 3600)
        print_row(cell.label, f"{rate:,.0f}", grid.trials_per_cell, f"{hours:.2f}")
    print_row("All", "", len(grid.cells) * grid.trials_per_cell, f"{total:.1f}")


if __name__ == "__main__":
    typer.run(main)
