"""A secret in a URI reaches no output, log, tag or stored file, whatever fails."""

import socket
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from s3_stand_in import s3
from support import cli, mlflow_runs, refusal
from tiny import small_overrides

from rl_service.helpers.uris import shown

JOB = ("algorithm=vdn", "env=user_envs:Toy", "steps=16", "evaluation.episodes=1", *small_overrides("vdn"))
PLACES = [
    "user:HUSHone@{}",
    "HUSHone@{}",
    "HUSHone:HUSHtwo/HUSHthree@{}",
    "user:1234/HUSHone@{}",
    "user:HUSHone@HUSHtwo@{}",
    "user:HUSHone?HUSHtwo#HUSHthree@{}",
    "user:HUSHone%2FHUSHtwo@{}",
    "{}?password=HUSHone",
    "{}?sv=1&sig=HUSHone%2BHUSHtwo",
    "{}?password=HUSHone@HUSHtwo",
    "{}?HUSHone",
    "{}#HUSHone",
]


@pytest.fixture(autouse=True)
def nothing_leaks(capfd, caplog, monkeypatch):
    """A misread URI can name any host, so only loopback resolves."""
    resolve = socket.getaddrinfo

    def loopback_only(host, *arguments, **keywords):
        if host != "127.0.0.1":
            raise socket.gaierror(f"cannot resolve {host}")
        return resolve(host, *arguments, **keywords)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    yield
    assert "hush" not in "".join([*capfd.readouterr(), *(r.getMessage() for r in caplog.get_records("call"))]).lower()
    assert not [path for path in Path().rglob("*") if path.is_file() and b"hush" in path.read_bytes().lower()]
    assert not [path for path in Path().rglob("*") if "hush" in path.name.lower()]


def said(*arguments):
    text = "".join(cli(*arguments)[1:])
    assert "hush" not in text.lower(), text
    return text


@given(st.text("HUSH/?#@:&=+ %", min_size=1).map("HUSH{}HUSH".format), st.sampled_from(["u:{}@h/p", "h/p?key={}"]))
def test_no_password_is_shown_however_it_is_spelt(password, place):
    secret = password.replace("&", "") if "?" in place else password  # there, `&` would begin another key
    assert "HUSH" not in shown(f"s3://{place.format(secret)}")


@pytest.mark.parametrize(
    "uri",
    ["s3://bucket/me@lab/run?endpoint_override=host:9000&scheme=http", "sqlite:////a/b@c.db", "http://[::1]:5000"],
)
def test_a_uri_without_one_is_shown_whole(uri):
    assert shown(uri) == uri


@pytest.mark.parametrize("scheme", ["http", "unknown+driver", "mssql+absent"])
def test_a_tracking_store_that_fails(scheme, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for place in PLACES:
            monkeypatch.setenv(
                "MLFLOW_TRACKING_URI", f"{scheme}://{place.format(f'127.0.0.1:{closed.getsockname()[1]}/db')}"
            )
            assert "Cannot log to MLflow" in said("train", *JOB, "--out", "run")
            assert said("ui")


def test_a_storage_uri_that_cannot_be_opened_or_is_given_in_the_wrong_place():
    for place in PLACES:
        uri = f"unknown://{place.format('bucket/run')}"
        for command in (
            ("train", *JOB, "--out", uri),
            ("sweep", *JOB, "--out", uri),
            ("evaluate", uri),
            ("report", uri),
            ("export", uri, "--out", "policy.onnx"),
            ("export", "run", "--out", uri),
            ("train", uri),
            ("check", uri),
            ("list", uri),
            ("evaluate", "run", "--episodes", uri),
            ("ui", uri),
        ):
            assert "Error" in said(*command)


def test_a_store_that_works_and_then_denies(monkeypatch):
    monkeypatch.setattr("rl_service.storage.remote.OUTAGE_SECONDS", 0)
    with s3("team/") as server:
        uri = f"s3://HUSHone:HUSHtwo%2FHUSHthree@bucket/team/run{server.query}"
        assert "Results are in s3://***@bucket/team/run?" in said("train", *JOB, "--out", uri)
        assert "report.html" in said("report", uri)
        assert not any(b"HUSH" in content for content in server.objects.values())
        assert "%2F" in said("evaluate", uri.replace("%2F", "/"))
        server.prefix = "another/"
        assert "ACCESS_DENIED" in said("train", *JOB, "--out", uri) and "ACCESS_DENIED" in said("evaluate", uri)
    assert mlflow_runs()[1][0].data.tags["directory"].startswith("s3://***@bucket")


@pytest.mark.parametrize("word", ["env_config.db=mysql://u:HUSH@h/db", "grid.env_config.url=[https://h/?sig=HUSH]"])
def test_a_job_that_holds_one_is_refused(word):
    assert "holds a password" in refusal("sweep", *JOB, word.replace("[", "['").replace("]", "']"))
