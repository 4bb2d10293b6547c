import gc
import os
import shutil
import threading
from unittest.mock import patch

os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
import torch
from hypothesis import settings

from rl_service.runs import store

torch.set_num_threads(1)
settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
MAIN = {"masac_lv", "mrrc", "mappo", "qmix", "pqn"}


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk all that was imported


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("slow_but_for_main_algorithms") and item.callspec.params["algorithm"] not in MAIN:
            item.add_marker("slow")
    # The longest go first, or the other workers would wait for them at the end.
    items.sort(key=lambda item: not (item.path.stem == "test_cluster" or item.name.startswith("test_a_killed_s")))


@pytest.fixture(autouse=True)
def own_directory(tmp_path, monkeypatch):
    """Every test works in an empty directory, and names no cluster or server."""
    monkeypatch.chdir(tmp_path)
    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME", "RAY_ADDRESS"):
        monkeypatch.delenv(name, raising=False)
    torch.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def quick_mlflow_databases(tmp_path_factory):
    """MLflow takes seconds to build its tables, so tests in this process copy one empty database."""
    template, create = tmp_path_factory.mktemp("mlflow") / "mlflow.db", store._create_database

    def copy(path):
        create(template)
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(template, draft := path.with_suffix(f".{threading.get_ident()}"))
        draft.replace(path)

    with patch.object(store, "_create_database", copy):
        yield
