"""Runs at a storage URI. A local folder stands in for the store; benchmarks/outages.py uses a real one."""

import json
from pathlib import Path

import pytest
from pyarrow import fs
from support import cli, refusal

from rl_service import InputError, TrainingError
from rl_service.storage import lease
from rl_service.storage.workspace import claimed

URI = "store://bucket/run"
JOB = ("train", "algorithm=vdn", "env=spread", "evaluation={every: 500, episodes: 4}", "--out", URI)


@pytest.fixture(autouse=True)
def store(monkeypatch, tmp_path):
    class Store:
        from_uri = staticmethod(lambda uri: (fs.LocalFileSystem(), str(tmp_path / uri.removeprefix("store://"))))

    monkeypatch.setattr(fs, "FileSystem", Store)
    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 0.05)
    monkeypatch.setattr(lease, "LEASE_SECONDS", 1.5)


def test_a_run_is_extended_and_evaluated_after_its_owner_was_killed():
    assert cli(*JOB, "steps=1000").status == 0
    Path("bucket/run/.lock").write_text("an owner that no longer renews its lease")
    assert "from step" in cli(*JOB, "steps=3000").err
    result = json.loads(Path("bucket/run/result.json").read_text())
    assert result["env_steps"] >= 3000 and len(list(Path("bucket/run/checkpoints").glob("*.npz"))) == 2
    assert json.loads(cli("evaluate", URI, "--json").out) == result["evaluation"]
    assert "seed is 1" in refusal(*JOB, "seed=1")


def test_a_run_or_its_policy_is_a_warm_start():
    job = ("train", "algorithm=qmix", "env=spread", "steps=8", "evaluation.episodes=1")
    assert cli(*job, "--out", URI).status == 0
    assert "Loaded: actor, mixer." in cli(*job, f"init_from={URI}").err
    assert "Loaded: actor. Not loaded, so new: mixer." in cli(*job, f"init_from={URI}/policy.safetensors").err
    assert "there is no run" in refusal(*job, "init_from=store://bucket/other")


def test_a_living_owner_is_left_alone():
    with claimed(URI), pytest.raises(InputError, match="in use by another process"), claimed(URI):
        pass


def test_an_owner_that_was_superseded_writes_nothing(monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 60)
    with pytest.raises(TrainingError, match="taken over"), claimed(URI) as own:
        Path("bucket/run/.lock").write_text("its successor")
        (own.path / "result.json").write_text("{}")
    assert not Path("bucket/run/result.json").exists()


def test_what_an_outage_held_up_is_sent_later():
    with claimed(URI) as own:
        Path("bucket/run/checkpoints").write_text("a file where the folder should go makes uploads fail")
        (own.path / "checkpoints").mkdir()
        (own.path / "checkpoints/1.npz").write_text("state")
        own.publish()
        Path("bucket/run/checkpoints").unlink()
    assert Path("bucket/run/checkpoints/1.npz").read_text() == "state"
