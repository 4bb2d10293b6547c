"""Validate the manifests on a real, temporary Kubernetes API server. No pod is scheduled.

Needs etcd, kube-apiserver and kubectl on PATH. Both servers listen on loopback only, and your kubeconfig is not read.
"""

import argparse
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
HOST, START_SECONDS = "127.0.0.1", 120
STRICT = ("apply", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "--output=json", "--filename=-")
TYPOS = {"entrypoint": "entrypiont", "maxReplicas": "maxReplica", "runAsNonRoot": "runAsNonroot"}


class Refused(Exception):
    """What kubectl said."""


class Cluster:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.servers: list[subprocess.Popen[bytes]] = []
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(home), "KUBECONFIG": str(home / "kubeconfig")}

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        done = subprocess.run(
            ["kubectl", *arguments], input=stdin, env=self.environment, capture_output=True, text=True
        )
        if done.returncode:
            raise Refused(done.stderr.strip())
        return done.stdout

    @contextmanager
    def serving(self, program: str, options: dict[str, Any]) -> Iterator[None]:
        command = [program, *(f"--{name}={value}" for name, value in options.items())]
        with (
            (self.home / "servers.log").open("ab") as log,
            subprocess.Popen(command, env=self.environment, cwd=self.home, stdout=log, stderr=log) as server,
        ):
            self.servers.append(server)
            try:
                yield
            finally:
                server.kill()  # it holds nothing worth a slow shutdown

    @contextmanager
    def running(self) -> Iterator[None]:
        with ExitStack() as held:
            ports = [held.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(3)]
        store, peer, token = f"http://{HOST}:{ports[0]}", f"http://{HOST}:{ports[1]}", secrets.token_hex(32)
        (self.home / "tokens.csv").write_text(f"{token},validator,1,system:masters\n")
        server = {"server": f"https://{HOST}:{ports[2]}", "certificate-authority": "apiserver.crt"}
        kubeconfig = {
            "clusters": [{"name": "own", "cluster": server}],
            "users": [{"name": "own", "user": {"token": token}}],
            "contexts": [{"name": "own", "context": {"cluster": "own", "user": "own"}}],
            "current-context": "own",
        }
        (self.home / "kubeconfig").write_text(json.dumps(kubeconfig))
        etcd = {"listen-client-urls": store, "advertise-client-urls": store, "listen-peer-urls": peer}
        api = {
            "etcd-servers": store,
            "bind-address": HOST,
            "advertise-address": HOST,
            "endpoint-reconciler-type": "none",  # or it refuses to advertise loopback
            "secure-port": ports[2],
            "cert-dir": self.home,
            "token-auth-file": "tokens.csv",
            "authorization-mode": "RBAC",
            "service-account-issuer": "validator",
            "service-account-key-file": "apiserver.key",  # the one that it makes for TLS will do
            "service-account-signing-key-file": "apiserver.key",
            "disable-admission-plugins": "ServiceAccount",  # no controller is there to create accounts
        }
        with self.serving("etcd", etcd), self.serving("kube-apiserver", api):
            self.retry("get", "--raw=/readyz", "--request-timeout=5s")
            yield

    def retry(self, *arguments: str) -> None:
        """Run kubectl until it succeeds, as long as both servers live."""
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline and all(server.poll() is None for server in self.servers):
            with suppress(Refused):
                self.kubectl(*arguments)
                return
            time.sleep(1)
        raise Refused(f"the API server did not become ready:\n{(self.home / 'servers.log').read_text()[-2000:]}")


def pod_templates(data: Any) -> Iterator[dict[str, Any]]:
    if isinstance(data, dict) and "containers" in data.get("spec", {}):
        yield data
    elif isinstance(data, dict | list):
        for part in data.values() if isinstance(data, dict) else data:
            yield from pod_templates(part)


def validate(cluster: Cluster, kustomization: Path) -> None:
    manifests = cluster.kubectl("kustomize", str(kustomization))
    accepted = json.loads(cluster.kubectl(*STRICT, stdin=manifests))["items"]
    # A CRD checks only the shape of its pod templates. As pods, they also meet the rules of pods and of the namespace.
    pods = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "ray", "namespace": "rl-service"}, "spec": pod["spec"]}
        for pod in pod_templates([item for item in accepted if item["apiVersion"].startswith("ray.io/")])
    ]
    cluster.kubectl(*STRICT, stdin="\n".join(map(json.dumps, pods)))
    print(f"{kustomization.name}: {len(accepted)} objects and {len(pods)} Ray pod templates are valid")


def plant_typos(cluster: Cluster) -> None:
    """A server that checked nothing would pass the manifests too."""
    manifests = cluster.kubectl("kustomize", str(HERE / "base")).split("\n---\n")
    job = next(manifest for manifest in manifests if "\nkind: RayJob\n" in manifest)
    for field, typo in TYPOS.items():
        try:
            cluster.kubectl(*STRICT, stdin=job.replace(f" {field}:", f" {typo}:"))
        except Refused as refusal:
            if f'{typo}"' not in str(refusal):
                raise
            print(f"a RayJob with {typo} for {field} is refused")
        else:
            raise Refused(f"a RayJob with {typo} for {field} was accepted")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("crds", type=Path, metavar="CRD_DIR", help="a directory of KubeRay's CRDs")
    crds = parser.parse_args().crds
    if not any(crds.glob("*.yaml")):
        parser.error(f"{crds} holds no .yaml file; give ray-operator/config/crd/bases of a KubeRay checkout")
    if missing := [program for program in ("etcd", "kube-apiserver", "kubectl") if not shutil.which(program)]:
        parser.error(f"not on PATH: {', '.join(missing)}; see docs/kubernetes.md")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the servers are stopped
    try:
        with tempfile.TemporaryDirectory() as home, (cluster := Cluster(Path(home))).running():
            cluster.kubectl("apply", "--server-side", f"--filename={crds}")
            cluster.retry("wait", "--for=condition=Established", "crd", "--all")  # fails on a CRD with no status yet
            cluster.kubectl("apply", "--namespace=rl-service", f"--filename={HERE / 'base' / 'namespace.yaml'}")
            for kustomization in sorted(HERE.glob("*/kustomization.yaml")):
                validate(cluster, kustomization.parent)
            plant_typos(cluster)
    except Refused as refusal:
        sys.exit(f"Error: {refusal}")


if __name__ == "__main__":
    main()
