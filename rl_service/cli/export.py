"""`rl-service export`"""

import sys

from rl_service.cli.outputs import output_file
from rl_service.runs.workspace import readable


def export_command(run: str, out: str, best: bool) -> None:
    path = output_file("--out", out, [".onnx"])
    # torch's exporter imports this GPU compiler if it can, has no use for it, and it prints its leaks at exit.
    sys.modules.setdefault("triton", None)  # type: ignore[arg-type]
    from rl_service.saved.policy import load_policy

    with readable(run) as directory:
        policy = load_policy(directory, best, imports=True)
    from rl_service.saved.export import export_onnx

    description = export_onnx(policy, path)
    print(f"Wrote {path}: greedy actions; every tensor is [batch, agents, ...]")
    for name, team in description["teams"].items():
        execution = "each agent acts on its own inputs" if team["decentralised"] else "agents need each other's inputs"
        print(f"{name}: {', '.join(team['agents'])}; {execution}")
        print(f"  inputs: {', '.join(team['inputs'])}\n  outputs: {', '.join(team['outputs'])}")
