"""A storage URI, worked on in a local copy. Nothing outside its prefix is touched: credentials may end there."""

import logging
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rl_service.helpers.errors import InputError, TrainingError
from rl_service.helpers.files import CHECKPOINTS, EARLIER, REPLAY, RESULT
from rl_service.helpers.uris import ESCAPE_IT, has_unescaped_password, shown, without_secrets
from rl_service.storage.lease import HEARTBEAT_SECONDS, Lease

LOCK = ".lock"
OUTAGE_SECONDS = 600
FLAT_STORES = ("s3", "gcs", "abfs")  # which need no folders

Wanted = Callable[[str], bool]  # of a file's path inside the workspace

log = logging.getLogger("rl_service")


def _checkpoint_rank(name: str) -> int:
    """Other files, then replay's parts, then checkpoints: each may speak of those before."""
    return 1 if f"/{CHECKPOINTS}/{REPLAY}/" in f"/{name}" else 2 if name.endswith(".npz") else 0


class RemoteWorkspace:
    def __init__(self, uri: str) -> None:
        from pyarrow import fs  # slow to import

        self._uri, self.name = uri, shown(uri)
        if has_unescaped_password(uri):
            raise InputError(f"cannot open {self.name}: {ESCAPE_IT}")
        try:
            self.files, root = fs.FileSystem.from_uri(uri)
        except (ValueError, OSError) as error:
            raise InputError(f"cannot open {self.name}: {self._reason(error)}") from None
        self.path, self.root = Path(tempfile.mkdtemp(prefix="rl-service-")), root.rstrip("/")
        self.lease = Lease(self.name, self._read_lease, self._write_lease)
        self._published: dict[str, tuple[int, int]] = {}

    @property
    def home(self) -> dict[str, str]:
        return {"directory": self.name}

    def check_owned(self) -> None:
        """The working copy is this process's own, and every upload checks."""

    def names(self, recursive: bool = True) -> list[str]:
        """Of the files in the store."""
        from pyarrow import fs

        found = self.files.get_file_info(fs.FileSelector(self.root, allow_not_found=True, recursive=recursive))
        return [info.path.removeprefix(f"{self.root}/") for info in found if info.is_file]

    def fetch(self, wanted: Wanted) -> None:
        try:
            for name in self.names():
                if not any(part.startswith(".") for part in name.split("/")) and wanted(name):
                    (path := self.path / name).parent.mkdir(parents=True, exist_ok=True)
                    with self.files.open_input_stream(f"{self.root}/{name}", None) as source, path.open("wb") as copy:
                        shutil.copyfileobj(source, copy, 2**24)
        except OSError as error:
            raise TrainingError(f"cannot read {self.name}: {self._reason(error)}") from None
        self._published = self._local_files()

    @contextmanager
    def owned(self, wanted: Wanted) -> Iterator[RemoteWorkspace]:
        with ExitStack() as holding:
            try:
                self._take_lease(holding)
                self.fetch(wanted)
            except BaseException:
                shutil.rmtree(self.path)
                raise
            try:
                yield self
            finally:
                self._publish_at_last()
                shutil.rmtree(self.path)

    def _take_lease(self, holding: ExitStack) -> None:
        try:
            self.lease.outwait_holder()
            self._make_folder(self.root)
            holding.callback(self._drop_lease)
            holding.enter_context(self.lease.held())
        except OSError as error:
            raise InputError(f"--out: cannot use {self.name}: {self._reason(error)}") from None

    def publish(self) -> None:
        try:
            self._upload()
        except OSError as error:
            log.warning("Cannot write to %s (%.160s); work goes on, and is sent later.", self.name, self._reason(error))

    def _publish_at_last(self) -> None:
        deadline = time.monotonic() + OUTAGE_SECONDS
        while True:
            try:
                return self._upload()
            except TrainingError as takeover:
                raise TrainingError(f"{takeover}; this one's files are in {self.path}") from None
            except OSError as error:
                if time.monotonic() > deadline:
                    reason = self._reason(error)
                    raise TrainingError(
                        f"cannot write to {self.name} ({reason}); the files are in {self.path}"
                    ) from None
                time.sleep(HEARTBEAT_SECONDS)

    def _upload(self) -> None:
        """In an order that leaves a sound run at every moment: oldest first, and a result last of all.

        A result that is superseded goes once its copy is there, and before the files that it speaks of change.
        Replay's parts come before the checkpoints that name them, and go after.
        """
        self.lease.renew()
        present = self._local_files()
        changed = [name for name in present if present[name] != self._published.get(name)]
        changed.sort(key=lambda name: (name.endswith(RESULT), _checkpoint_rank(name), present[name]))
        set_aside = [name for name in changed if name.startswith(f"{EARLIER}/")]
        for name in set_aside:
            self._send(name, present[name])
        if RESULT in self._published and self._published[RESULT] != present.get(RESULT):
            self._delete(RESULT)
        for name in changed:
            if name not in set_aside:
                self._send(name, present[name])
        for name in sorted(self._published.keys() - present.keys(), key=_checkpoint_rank, reverse=True):
            self._delete(name)

    def _send(self, name: str, version: tuple[int, int]) -> None:
        self._make_folder(f"{self.root}/{name}".rpartition("/")[0])
        with (
            (self.path / name).open("rb") as source,
            self.files.open_output_stream(f"{self.root}/{name}", None) as copy,
        ):
            shutil.copyfileobj(source, copy, 2**24)
        self._published[name] = version

    def _make_folder(self, path: str) -> None:
        if self.files.type_name not in FLAT_STORES:  # there it would ask after the bucket, and mark every parent
            self.files.create_dir(path)

    def _delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.files.delete_file(f"{self.root}/{name}")
        del self._published[name]

    def _local_files(self) -> dict[str, tuple[int, int]]:
        files = {
            path.relative_to(self.path).as_posix(): path.stat() for path in self.path.rglob("[!.]*") if path.is_file()
        }
        return {name: (stat.st_mtime_ns, stat.st_size) for name, stat in files.items()}

    def _read_lease(self) -> str:
        if LOCK in self.names(recursive=False):  # S3 denies, rather than misses, a key to one who may not list it all
            with suppress(FileNotFoundError), self.files.open_input_stream(f"{self.root}/{LOCK}") as lease:
                return lease.read().decode()
        return ""

    def _write_lease(self, text: str) -> None:
        with self.files.open_output_stream(f"{self.root}/{LOCK}") as lease:
            lease.write(text.encode())

    def _drop_lease(self) -> None:
        with suppress(OSError):
            if self.lease.is_ours():
                self.files.delete_file(f"{self.root}/{LOCK}")

    def _reason(self, error: Exception) -> str:
        return without_secrets(str(error), self._uri)
