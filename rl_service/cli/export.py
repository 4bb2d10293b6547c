"""`rl-service export`"""

import sys
from contextlib import redirect_stdout

from rl_service.cli.outputs import output_file
from rl_service.jobs.files import parse_overrides
from rl_service.storage.workspace import readable


def export_command(run: str, arguments: list[str], out: str, best: bool, any_agents: bool) -> None:
    overrides = parse_overrides(arguments)
    path = output_file("--out", out, [".onnx"])
    # torch's exporter imports this GPU compiler if it can, has no use for it, and it prints its leaks at exit.
    sys.modules.setdefault("triton", None)  # type: ignore[arg-type]
    from rl_service.saved.policy import load_policy

    with redirect_stdout(sys.stderr), readable(run) as directory:  # environments print
        if overrides:
            from rl_service.runs.evaluate import open_run

            policy = open_run(directory, overrides, best).fitted_policy()
        else:
            policy = load_policy(directory, best, imports=True)
    from rl_service.saved.export import export_onnx

    description = export_onnx(policy, path, any_agents)
    print(f"Wrote {path}: greedy actions; every tensor is [batch, agents, ...]")
    for name, team in description["teams"].items():
        execution = "each agent acts on its own inputs" if team["decentralised"] else "agents need each other's inputs"
        print(f"{name}: {'any agents' if any_agents else ', '.join(team['agents'])}; {execution}")
        print(f"  inputs: {', '.join(team['inputs'])}\n  outputs: {', '.join(team['outputs'])}")
