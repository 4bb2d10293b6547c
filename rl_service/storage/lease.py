"""Ownership that needs no lock: the owner keeps rewriting a file, and one that stands still is free to take."""

import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import psutil

from rl_service.helpers.errors import InputError, TrainingError

HEARTBEAT_SECONDS, LEASE_SECONDS = 3, 10


def in_use(name: str) -> InputError:
    return InputError(f"{name} is in use by another process; wait for it, or choose another --out")


@dataclass
class Lease:
    name: str  # of the workspace
    read: Callable[[], str]  # empty if nobody holds it
    write: Callable[[str], object]
    owner: str = field(default_factory=lambda: f"{socket.gethostname()} {os.getpid()} {uuid.uuid4().hex}")

    def __post_init__(self) -> None:
        self._renewing = threading.Lock()

    def holder_is_near(self) -> bool:
        """Whether it runs on this machine, where a process that is merely paused can be told from a dead one."""
        host, pid, *_ = [*self.read().split(), "", ""]
        return host == socket.gethostname() and psutil.pid_exists(int(pid))

    def outwait_holder(self) -> None:
        held, deadline = self.read(), time.monotonic() + LEASE_SECONDS
        while held and time.monotonic() < deadline:
            time.sleep(HEARTBEAT_SECONDS / 3)
            if self.read() not in (held, ""):
                raise in_use(self.name)

    @contextmanager
    def held(self) -> Iterator[None]:
        self._beat()
        released = threading.Event()
        heart = threading.Thread(target=self._keep_renewing, args=[released], daemon=True)
        heart.start()
        try:
            yield
        finally:
            released.set()
            heart.join()

    def is_ours(self) -> bool:
        return self.read().startswith(self.owner)

    def renew(self) -> None:
        with self._renewing:
            if not self.is_ours():
                raise TrainingError(f"another process has taken over {self.name}")
            self._beat()

    def _beat(self) -> None:
        self.write(f"{self.owner} {time.time()}")

    def _keep_renewing(self, released: threading.Event) -> None:
        while not released.wait(HEARTBEAT_SECONDS):
            with suppress(OSError, TrainingError):  # the next write to the workspace reports either
                self.renew()
