"""Runs a sweep against MLflow on PostgreSQL and an S3 server, stops each midway, and checks that nothing is lost.

Needs `pip install '.[cluster]'`, and PostgreSQL's `initdb` and `postgres` and SeaweedFS's `weed` on PATH.
Everything listens on loopback only, and ends with this command.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import psutil

from rl_service.runs.metrics import read_rows
from rl_service.runs.store import MLFLOW_DEFAULTS, open_store
from rl_service.storage.workspace import readable

JOB = ["algorithm=vdn", "env=spread", "steps=1500000", "evaluation.every=100000", "evaluation.episodes=8"]
SEEDS, OUTAGE_SECONDS = 2, 12


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for(condition: Callable[[], Any]) -> Any:
    for _ in range(600):
        with suppress(Exception):
            if found := condition():
                return found
        time.sleep(0.5)
    raise SystemExit("Timed out")


class Server:
    def __init__(self, name: str, port: int, command: list[str], **options: Any) -> None:
        self.name, self.port, self.command, self.options = name, port, command, options

    def __enter__(self) -> Server:
        self.process = psutil.Popen(self.command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **self.options)
        wait_for(lambda: socket.create_connection(("127.0.0.1", self.port))).close()
        return self

    def __exit__(self, *_: object) -> None:
        family = [self.process, *self.process.children(recursive=True)]
        self.process.send_signal(2)
        for process in psutil.wait_procs(family, timeout=30)[1]:
            process.kill()

    def outage(self) -> None:
        self.__exit__()
        print(f"Stopped {self.name} for {OUTAGE_SECONDS} s", flush=True)
        time.sleep(OUTAGE_SECONDS)
        self.__enter__()


def postgres(folder: Path) -> Server:
    user = {"user": "nobody"} if os.geteuid() == 0 else {}  # PostgreSQL refuses root
    folder.mkdir()
    folder.chmod(0o777)
    subprocess.run(
        ["initdb", "-U", "mlflow", "-A", "trust", folder / "data"], check=True, capture_output=True, cwd=folder, **user
    )
    port = free_port()
    command = ["postgres", "-D", str(folder / "data"), "-h", "127.0.0.1", "-p", str(port), "-k", ""]
    return Server("PostgreSQL", port, command, cwd=folder, **user)


def mlflow_server(folder: Path, database: Server) -> Server:
    port, store = free_port(), f"postgresql+psycopg2://mlflow@127.0.0.1:{database.port}/postgres"
    options = [f"--backend-store-uri={store}", f"--artifacts-destination={folder}", f"--port={port}", "--workers=1"]
    return Server("MLflow", port, [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", *options])


def object_store(folder: Path) -> Server:
    folder.mkdir()
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    options = [
        f"-dir={folder}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-s3",
        "-s3.port.iceberg=0",
        "-master.volumeSizeLimitMB=1024",
        "-volume.max=32",  # its own use takes 7 of the default 8, and the checkpoints outgrow one
    ]
    command = [
        "weed",
        "server",
        *options,
        "-master.telemetry=false",
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    return Server("the S3 server", ports["s3.port"], command, cwd=folder)


def check(out: str, tracking: str) -> None:
    client, experiment = open_store(tracking)
    runs = {run.data.tags["rl_service.id"]: run for run in client.search_runs([experiment])}
    assert [run.info.status for run in runs.values()] == ["FINISHED"] * (SEEDS + 1), runs
    with readable(out, lambda name: True) as sweep:
        results = list(sweep.rglob("result.json"))
        assert len(results) == SEEDS and (sweep / "summary.csv").exists()
        for result in results:
            run_id = runs[json.loads(result.with_name("run.json").read_text())["id"]].info.run_id
            steps = [row["env_steps"] for row in read_rows(result.with_name("metrics.csv"))]
            assert [metric.step for metric in client.get_metric_history(run_id, "env_steps")] == steps
            assert "policy.safetensors" in [artifact.path for artifact in client.list_artifacts(run_id)]
            assert len(list(result.parent.glob("checkpoints/*.npz"))) == 2
            run = out.replace("?", f"/{result.parent.relative_to(sweep)}?")
            assert json.loads(rl_service("evaluate", run, "--json")) == json.loads(result.read_text())["evaluation"]
            print(f"{result.parent.relative_to(sweep)}: {len(steps)} reports in both; its policy scores the same")
    rl_service("report", out)
    print("Nothing was lost.")


def rl_service(*arguments: str) -> str:
    return subprocess.check_output([sys.executable, "-m", "rl_service", *arguments], text=True)


def main() -> None:
    credentials = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": os.urandom(16).hex()}
    os.environ.update(
        MLFLOW_DEFAULTS | credentials, AWS_EC2_METADATA_DISABLED="true", MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false"
    )
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        database, storage = (
            stack.enter_context(postgres(folder / "postgres")),
            stack.enter_context(object_store(folder / "s3")),
        )
        server = stack.enter_context(mlflow_server(folder / "artifacts", database))
        tracking = os.environ["MLFLOW_TRACKING_URI"] = f"http://127.0.0.1:{server.port}"
        out = f"s3://runs/sweep?endpoint_override=127.0.0.1:{storage.port}&scheme=http&region=none&allow_bucket_creation=true"
        client, experiment = wait_for(lambda: open_store(tracking))

        sweep = subprocess.Popen([sys.executable, "-m", "rl_service", "sweep", *JOB, f"seeds={SEEDS}", "--out", out])
        stack.callback(sweep.terminate)
        wait_for(lambda: client.search_runs([experiment], "metrics.env_steps > 0"))
        for service in (database, server, storage):
            assert sweep.poll() is None, "the sweep ended before the outages; raise its steps"
            service.outage()
        assert sweep.wait() == 0
        check(out, tracking)


if __name__ == "__main__":
    main()
