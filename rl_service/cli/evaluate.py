"""`rl-service evaluate`"""

import json
import sys
from contextlib import redirect_stdout

from rl_service.cli.console import figures
from rl_service.jobs.files import merged, parse_overrides
from rl_service.runs.evaluate import open_run
from rl_service.runs.place import readable


def evaluate_command(
    run: str, arguments: list[str], episodes: int | None, best: bool, video: str | None, as_json: bool
) -> None:
    overrides = merged(parse_overrides(arguments), {"evaluation": {"episodes": episodes}} if episodes else {})
    with redirect_stdout(sys.stderr), readable(run) as path:  # environments print
        evaluation = open_run(path, overrides, best).evaluate()
    print(json.dumps(evaluation) if as_json else f"Test episodes, greedy actions: {figures(evaluation)}")
