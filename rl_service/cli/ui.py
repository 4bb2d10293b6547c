"""`rl-service ui`"""

import os
import socket
import sys

from rl_service.cli.console import say
from rl_service.helpers.errors import InputError
from rl_service.helpers.uris import shown
from rl_service.runs.store import MLFLOW_DEFAULTS, connect, failure, sqlite_file, tracking_uri


def ui_command(port: int) -> None:
    uri = tracking_uri()
    if uri.startswith(("http://", "https://")):
        print(f"Runs log to a server, which has its own UI: {shown(uri)}")
        return
    if (database := sqlite_file(uri)) and not database.exists():
        raise InputError(f"there are no runs in {database}; train one, or go to the directory that you trained in")
    try:  # or the server would print the URI whole as it failed
        database or connect(uri).search_experiments(max_results=1)
    except Exception as error:
        raise InputError(f"MLFLOW_TRACKING_URI: cannot open {failure(uri, error)}") from None
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise InputError(f"--port: cannot listen on {port} ({os.strerror(error.errno or 0)}); choose another") from None
    say(f"Starting MLflow on http://127.0.0.1:{port} for {shown(uri)}. Ctrl-C stops it.")
    # One worker and no job runner start in a quarter of the time, with a sixth of the memory.
    server = {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1", "--uvicorn-opts", "--log-level warning"]
    os.execve(
        sys.executable, [sys.executable, "-m", "mlflow", "ui", *options], MLFLOW_DEFAULTS | dict(os.environ) | server
    )
