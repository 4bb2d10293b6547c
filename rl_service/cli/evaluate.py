"""`rl-service evaluate`"""

import sys
from contextlib import redirect_stdout

from rl_service.cli.console import figures, say
from rl_service.cli.outputs import output_file
from rl_service.cli.verdict import verdict
from rl_service.helpers.files import strict_json
from rl_service.jobs.files import merged, parse_overrides
from rl_service.saved.video import SUFFIXES, write_video
from rl_service.storage.workspace import readable


def evaluate_command(
    run: str, arguments: list[str], episodes: int | None, best: bool, video: str | None, as_json: bool
) -> None:
    overrides = merged(parse_overrides(arguments), {"evaluation": {"episodes": episodes}} if episodes else {})
    film = None if video is None else output_file("--video", video, SUFFIXES)
    from rl_service.runs.evaluate import open_run

    with redirect_stdout(sys.stderr), readable(run) as path:  # environments print
        stored = open_run(path, overrides, best)
        if film:
            write_video(film, stored.film())
            say(f"Wrote {film}")
        evaluation = stored.evaluate()
    if stored.stage.spec.reward_note:
        say(stored.stage.spec.reward_note)
    print(strict_json(evaluation) if as_json else f"Test episodes, greedy actions: {figures(evaluation)}")
    if problem := verdict(evaluation):
        (say if as_json else print)(problem)
