"""What the manifests promise, checked without a cluster. k8s/validate.py checks them on a real API server."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from fnmatch import fnmatch
from importlib.metadata import version
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from rl_service.jobs.files import load_job, parse_yaml
from rl_service.rllib.workers import INTERFACE_VARIABLES
from rl_service.runs.destination import destination
from rl_service.sweeps.grid import parse_grid
from rl_service.sweeps.trial import plan_grid

ROOT = Path(__file__).parents[1]
K8S = ROOT / "k8s"
COMPONENT = "app.kubernetes.io/component"


def read(path):
    return [parse_yaml(document, path.name) for document in path.read_text().split("\n---\n")]


(BASE,), (GPU,) = read(K8S / "base/kustomization.yaml"), read(K8S / "gpu/kustomization.yaml")
OBJECTS = [item for name in BASE["resources"] for item in read(K8S / "base" / name)]


def every(kind):
    return {item["metadata"]["name"]: item for item in OBJECTS if item["kind"] == kind}


CLUSTER, JOB = every("RayCluster")["rl-service"]["spec"], every("RayJob")["sweep"]["spec"]
ENVIRONMENT = every("ConfigMap")["environment"]["data"]
NODES = [group["template"] for group in (CLUSTER["headGroupSpec"], *CLUSTER["workerGroupSpecs"])]
MLFLOW, POSTGRES = (
    item["spec"]["template"] for item in (*every("Deployment").values(), *every("StatefulSet").values())
)
PODS = [*NODES, JOB["submitterPodTemplate"], MLFLOW, POSTGRES]
PATCHES = [change for patch in GPU["patches"] for change in parse_yaml(patch["patch"], "patch")]
ENTRYPOINTS = [JOB["entrypoint"], *(change["value"] for change in PATCHES if change["path"] == "/spec/entrypoint")]


def containers(*pods):
    return [container for pod in pods for container in pod["spec"]["containers"]]


@pytest.mark.parametrize("entrypoint", ENTRYPOINTS, ids=["base", "gpu"])
def test_the_entrypoint_is_a_valid_sweep_that_a_retry_resumes(entrypoint, monkeypatch):
    program, command, *arguments, option, out = shlex.split(entrypoint)
    assert (program, command, option) == ("rl-service", "sweep", "--out")
    assert plan_grid(parse_grid(load_job(arguments), {}), here=False)
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", ENVIRONMENT["MLFLOW_TRACKING_URI"])
    assert destination(out) == (out, ENVIRONMENT["MLFLOW_TRACKING_URI"])
    assert JOB["backoffLimit"] > 0 and "clusterSelector" not in JOB
    for node in NODES:
        (mount,), (volume,) = containers(node)[0]["volumeMounts"], node["spec"]["volumes"]
        claim = every("PersistentVolumeClaim")[volume["persistentVolumeClaim"]["claimName"]]
        assert Path(out).is_relative_to(mount["mountPath"]) and claim["spec"]["accessModes"] == ["ReadWriteMany"]


def test_the_job_and_the_standing_cluster_share_an_authenticated_autoscaling_spec():
    assert CLUSTER["authOptions"] == {"mode": "token"} and CLUSTER["enableInTreeAutoscaling"]
    assert CLUSTER["rayVersion"].split(".")[:2] == version("ray").split(".")[:2]
    assert BASE["replacements"] == GPU["replacements"]
    assert BASE["replacements"][0]["targets"][0]["fieldPaths"] == ["spec.rayClusterSpec"]


def test_gpu_workers_find_gkes_driver_and_each_other():
    (variables,) = (change["value"] for change in PATCHES if change["path"].endswith("/containers/0/env"))
    named = {variable["name"]: variable["value"] for variable in variables}
    assert named == {"LD_LIBRARY_PATH": "/usr/local/nvidia/lib64"} | dict.fromkeys(INTERFACE_VARIABLES, "eth0")


def test_every_container_is_unprivileged_and_limited_and_every_server_probed():
    assert all(pod["spec"]["securityContext"]["runAsNonRoot"] for pod in PODS)
    for container in [*containers(*PODS), CLUSTER["autoscalerOptions"]]:
        assert container["securityContext"] == {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
        assert container["resources"]["limits"].keys() >= {"cpu", "memory"}
    assert all(c.keys() >= {"livenessProbe", "readinessProbe"} for c in containers(*NODES, MLFLOW, POSTGRES))


def test_no_secret_is_stored():
    assert not every("Secret") and "secretGenerator" not in BASE | GPU
    variables = [variable for container in containers(*PODS) for variable in container.get("env", [])]
    literal = [*ENVIRONMENT, *(variable["name"] for variable in variables if "value" in variable)]
    assert not [name for name in literal if re.search("PASSWORD|TOKEN|SECRET", name)]
    assert not [path for path in K8S.rglob("*.yaml") if re.search(r"://[^/\s]*:[^/\s]*@", path.read_text())]


def test_nothing_is_exposed_and_only_named_pods_may_connect():
    assert not every("Ingress") and not CLUSTER["headGroupSpec"].get("enableIngress")
    types = {service["spec"].get("type", "ClusterIP") for service in every("Service").values()}
    assert types | {CLUSTER["headGroupSpec"]["serviceType"]} == {"ClusterIP"}
    policies = {name: policy["spec"] for name, policy in every("NetworkPolicy").items()}
    assert policies["default"]["podSelector"] == {} and policies["default"]["policyTypes"] == ["Ingress", "Egress"]
    admitted = {
        name: [
            peer["podSelector"]["matchLabels"][COMPONENT] for rule in spec.get("ingress", []) for peer in rule["from"]
        ]
        for name, spec in policies.items()
    }
    expected = {"ray": ["ray"], "ray-head": ["kuberay-operator"], "mlflow": ["ray"], "postgres": ["mlflow"]}
    assert admitted == {"default": []} | expected
    assert [pod["metadata"]["labels"][COMPONENT] for pod in PODS] == ["ray", "ray", "ray", "mlflow", "postgres"]


def test_runs_reach_mlflow_under_a_name_that_it_allows():
    address, options = urlsplit(ENVIRONMENT["MLFLOW_TRACKING_URI"]), containers(MLFLOW)[0]["args"]
    options = dict(option.split("=") for option in options)
    assert every("Service")[address.hostname]["spec"]["ports"][0]["port"] == address.port == int(options["--port"])
    assert any(fnmatch(address.netloc, pattern) for pattern in options["--allowed-hosts"].split(","))
    assert urlsplit(options["--backend-store-uri"]).hostname in every("Service")


def test_telemetry_is_off():
    assert ENVIRONMENT["RAY_USAGE_STATS_ENABLED"] == "0" and ENVIRONMENT["RAY_USAGE_STATS_REPORT_URL"] == "disabled:"
    assert ENVIRONMENT["MLFLOW_DISABLE_TELEMETRY"] == "true"
    for container in [*containers(*NODES, JOB["submitterPodTemplate"]), CLUSTER["autoscalerOptions"]]:
        assert container["envFrom"] == [{"configMapRef": {"name": "environment"}}]
    assert {"name": "MLFLOW_DISABLE_TELEMETRY", "value": "true"} in containers(MLFLOW)[0]["env"]


def test_the_image_is_built_from_all_that_the_wheel_needs_for_the_pods_user():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    dockerfile, allowed = (ROOT / "Dockerfile").read_text(), (ROOT / ".dockerignore").read_text().split()
    linked = [path.resolve().name for path in (ROOT / "rl_service").iterdir() if path.is_symlink()]
    assert all(f"!{name}" in allowed for name in [*linked, "rl_service", "constraints.txt", project["readme"]])
    assert re.findall(r"/source\[(\w+)\]", dockerfile)[0] in project["optional-dependencies"]
    assert f"\nUSER {NODES[0]['spec']['securityContext']['runAsUser']}:" in dockerfile


def test_the_validator_says_what_it_lacks(tmp_path):
    def complaint():
        command = [sys.executable, K8S / "validate.py", tmp_path]
        done = subprocess.run(command, env=os.environ | {"PATH": str(tmp_path)}, capture_output=True, text=True)
        assert done.returncode == 2
        return done.stderr

    assert "holds no .yaml file" in complaint()
    (tmp_path / "crd.yaml").touch()
    assert "not on PATH: etcd, kube-apiserver, kubectl" in complaint()
