"""`rl-service tournament`"""

import sys
from contextlib import redirect_stdout
from typing import Any

from rl_service.cli.console import print_table
from rl_service.helpers.files import strict_json
from rl_service.jobs.files import parse_overrides
from rl_service.storage.locations import local_path


def tournament_command(arguments: list[str], episodes: int, opening: int | None, as_json: bool) -> None:
    changes = [word for word in arguments if "=" in word and not local_path(word).exists()]
    overrides = parse_overrides(changes)
    from rl_service.runs.tournament import tournament_of

    with redirect_stdout(sys.stderr):  # environments print
        tournament = tournament_of([word for word in arguments if word not in changes], overrides)
        pairings, opening = tournament.play(episodes, opening)
    from rl_service.reports.ratings import ratings, score

    outcomes = {(each.player, each.opponent): (each.wins, each.draws, each.losses) for each in pairings}
    result: dict[str, Any] = {
        "opening": opening,
        "pairings": [each._asdict() | {"score": score(*outcomes[each[:2]])._asdict()} for each in pairings],
        "ratings": {name: rating._asdict() for name, rating in ratings(outcomes).items()},
    }
    print(strict_json(result)) if as_json else _print_tables(result)


def _print_tables(result: dict[str, Any]) -> None:
    rows: list[tuple[str, ...]] = [("Player", "Opponent", "Wins", "Draws", "Losses", "Score (95% interval)", "Returns")]
    for each in result["pairings"]:
        score = "{value:.1%} ({low:.1%} to {high:.1%})".format(**each["score"]) + " *" * each["alike"]
        returns = "{return_mean:.4g} against {opponent_return_mean:.4g}".format(**each)
        rows.append((*(str(each[key]) for key in ("player", "opponent", "wins", "draws", "losses")), score, returns))
    opening = f", after {result['opening']} steps at random" if result["opening"] else ""
    print_table(f"Every pair from both sides, with greedy actions{opening}", rows)
    rated = [(name, "{value:.0f} ({low:.0f} to {high:.0f})".format(**own)) for name, own in result["ratings"].items()]
    print_table("Ratings on Elo's scale, with 95% intervals", rated)
    if any(each["alike"] for each in result["pairings"]):
        print("* One game was played over and over, so the intervals are too narrow.")
