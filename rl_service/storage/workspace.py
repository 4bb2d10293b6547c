"""Where results live: a directory, or a storage URI with a local working copy. One process owns it at a time."""

import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from rl_service.helpers.errors import InputError
from rl_service.storage.lease import Lease, in_use
from rl_service.storage.locations import is_uri, local_path
from rl_service.storage.remote import LOCK, RemoteWorkspace, Wanted

LEASE = ".lease"


class LocalWorkspace:
    """A lock frees a directory the moment that its owner dies. On NFS it can outlive a lost node, hence the lease."""

    def __init__(self, path: Path) -> None:
        self.path, self.name, lease = path, str(path), path / LEASE
        self.lease = Lease(self.name, lambda: lease.read_text() if lease.exists() else "", self._write_lease)

    @property
    def home(self) -> dict[str, str]:
        """What tells this directory from a copy of it. Moving it keeps the inode."""
        return {"directory": str(self.path.resolve()), "inode": str(self.path.stat().st_ino)}

    def names(self) -> list[str]:
        return [path.relative_to(self.path).as_posix() for path in self.path.rglob("*") if path.is_file()]

    def check_owned(self) -> None:
        self.lease.renew()

    def publish(self) -> None:
        pass

    @contextmanager
    def owned(self) -> Iterator[LocalWorkspace]:
        with ExitStack() as holding:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                holding.enter_context(self._lock())
                holding.callback(self._drop_lease)
                holding.enter_context(self.lease.held())
            except Timeout:
                raise in_use(self.name) from None
            except OSError as error:
                raise InputError(f"--out: cannot use {self.path}: {error.strerror}") from None
            yield self

    def _lock(self) -> AbstractContextManager[object]:
        lock = FileLock(self.path / LOCK, blocking=False)
        try:
            return lock.acquire()
        except Timeout:
            if not self.lease.read() or self.lease.holder_is_near():
                raise
        self.lease.outwait_holder()
        (self.path / LOCK).unlink(missing_ok=True)  # the lost node's lock stays with the old file
        return lock.acquire()

    def _write_lease(self, text: str) -> None:
        """A full disk must not empty it. Unlike results, it is not worth waiting for the disk."""
        (draft := self.path / f"{LEASE}.partial").write_text(text)
        draft.rename(self.path / LEASE)

    def _drop_lease(self) -> None:
        if self.lease.is_ours():
            (self.path / LEASE).unlink()


type Workspace = (
    LocalWorkspace | RemoteWorkspace
)  # work in its `path`; `publish` makes the work last, where that takes an upload


def claimed(location: str, wanted: Wanted = lambda name: True) -> AbstractContextManager[Workspace]:
    """Own a workspace. A killed owner never leaves it blocked. From a URI, only `wanted` files are fetched."""
    return RemoteWorkspace(location).owned(wanted) if is_uri(location) else LocalWorkspace(local_path(location)).owned()


@contextmanager
def readable(location: str, wanted: Wanted = lambda name: not name.endswith(".npz")) -> Iterator[Path]:
    """A local directory with a workspace's `wanted` files; by default, all but checkpoints."""
    if not is_uri(location):
        yield local_path(location)
        return
    workspace = RemoteWorkspace(location)
    try:
        workspace.fetch(wanted)
        yield workspace.path
    finally:
        shutil.rmtree(workspace.path)
