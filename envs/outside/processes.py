"""An object that answers calls, here or in a forked process that may hang or crash, and never outlives this one.

A fork needs no pickle, no import and no guard in the user's script, and sees the code that this process loaded.
Gymnasium's vector environments give each copy a process, and can neither restart one nor time it out.
"""

import fcntl
import gc
import mmap
import os
import signal
import sys
import time
import traceback
import warnings
import weakref
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any, NoReturn

import numpy as np

from rl_service.envs.outside.guard import described
from rl_service.helpers.errors import Explained, TrainingError

FIRST_CALL = 10  # times as long is allowed, as it may start a simulator
SLOWER = 20  # a call may take this many times the slowest so far, on top of its timeout

_children: weakref.WeakSet[Child] = weakref.WeakSet()


class Lost(Exception):
    """The message says how."""


def shared(values: np.ndarray) -> np.ndarray:
    """A copy that later children see and write."""
    copy = np.ndarray(values.shape, values.dtype, mmap.mmap(-1, max(values.nbytes, 1)))
    copy[...] = values
    return copy


class Here:
    def __init__(self, target: Any) -> None:
        self.target = target

    def ask(self, method: str, *arguments: Any) -> None:
        self._answer = getattr(self.target, method)(*arguments)

    def answer(self) -> Any:
        return self._answer

    def call(self, method: str, *arguments: Any) -> Any:
        self.ask(method, *arguments)
        return self.answer()

    def end(self) -> None:
        pass


class Child(Here):
    def __init__(self, target: Any, timeout: float, has_peers: bool = False, first: float | None = None) -> None:
        """`first` is the seconds allowed for the first answer."""
        self.timeout, self._allowed = timeout, first or FIRST_CALL * timeout
        self._slowest = 0.0
        (self.connection, theirs), (watched, self.lifeline) = Pipe(), Pipe(duplex=False)
        _children.add(self)
        _flush()
        with warnings.catch_warnings(action="ignore"):  # of threads, whose locks the child does not use
            self.pid = os.fork()
        if not self.pid:
            _serve(target, theirs, watched.fileno())
        if has_peers:  # or as it wakes it would take the parent's core, before the next one is asked
            with suppress(AttributeError, OSError):
                os.sched_setscheduler(self.pid, os.SCHED_BATCH, os.sched_param(0))
        theirs.close()
        watched.close()
        self._reap = weakref.finalize(self, _reap, self.pid, os.getpid())

    def ask(self, method: str, *arguments: Any) -> None:
        self._asked = time.monotonic()
        with suppress(ConnectionError):  # `answer` reports it
            self.connection.send((method, arguments))

    def answer(self) -> Any:
        try:
            if not self.connection.poll(max(self._asked + self._allowed - time.monotonic(), 1)):
                self.end()
                raise Lost(f"gave no answer in {self._allowed:.0f} s (resources.env_timeout)")
            failed, answer, seconds = self.connection.recv()
        except EOFError, ConnectionError:
            code: Any = self._reap()
            raise Lost(f"died of {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}") from None
        self._slowest = max(self._slowest, seconds)
        self._allowed = self.timeout + SLOWER * self._slowest
        if failed:
            raise answer
        return answer

    def end(self) -> None:
        self._reap()


def _reap(pid: int, parent: int) -> Any:
    """Ends whatever the child started, too."""
    if os.getpid() == parent:
        for kill in (os.killpg, os.kill):  # it may not lead its group yet
            with suppress(ProcessLookupError):
                kill(pid, signal.SIGKILL)
        with suppress(ChildProcessError):  # if SIGCHLD is ignored, as in Ray's workers
            return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return -signal.SIGKILL


def _serve(target: Any, connection: Any, lifeline: int) -> NoReturn:
    status = 1
    try:
        gc.freeze()
        os.setpgid(0, 0)  # Ctrl-C is for the parent, which saves the run
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        # When the parent's end closes, the kernel signals the group, even if a simulator holds the GIL for ever.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        sys.stdout, sys.stderr = (getattr(file, "rich_proxied_file", file) for file in (sys.stdout, sys.stderr))
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)  # its pool of threads stayed behind
        if ray_store := sys.modules.get("ray.experimental.internal_kv"):
            ray_store._internal_kv_reset()  # Tune's registry would wait for ever on a client that a fork breaks
        while True:
            method, arguments = connection.recv()
            started = time.monotonic()
            outcome = _outcome(getattr(target, method), arguments)
            _flush()
            connection.send((*outcome, time.monotonic() - started))
    except EOFError, SystemExit:
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _outcome(method: Callable[..., Any], arguments: Any) -> tuple[bool, Any]:
    try:
        return False, method(*arguments)
    except Exception as error:
        sent = error if isinstance(error, Explained) else TrainingError(described(error))
        sent.add_note(traceback.format_exc())  # a traceback cannot be pickled
        return True, sent


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()


def _let_go() -> None:
    for child in _children:
        child.lifeline.close()
        child.connection.close()


os.register_at_fork(after_in_child=_let_go)
