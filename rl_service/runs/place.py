"""Where results live: a directory, or a storage URI with a local working copy. One process owns it at a time."""

import logging
import shutil
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from rl_service.errors import InputError, TrainingError
from rl_service.files import RESULT
from rl_service.runs.locations import is_uri, local_path
from rl_service.runs.store import without_password

LOCK = ".lock"
HEARTBEAT_SECONDS, LEASE_SECONDS, OUTAGE_SECONDS = 3, 10, 600

Wanted = Callable[[str], bool]  # of a file's path inside the place

log = logging.getLogger("rl_service")


class Place:
    """Work in `path`; `publish` makes the work last, where that takes an upload."""

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name

    def publish(self) -> None:
        pass


@contextmanager
def claimed(location: str, wanted: Wanted = lambda name: True) -> Iterator[Place]:
    """Own a place. An owner that was killed never leaves it blocked. From a URI, only `wanted` files are fetched."""
    if is_uri(location):
        with _RemotePlace(location).owned(wanted) as place:
            yield place
        return
    path = local_path(location)
    lock = FileLock(path / LOCK, blocking=False)
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise _in_use(str(path)) from None
    except OSError as error:
        raise InputError(f"--out: cannot use {path}: {error.strerror}") from None
    try:
        yield Place(path, str(path))
    finally:
        lock.release()


@contextmanager
def readable(location: str, wanted: Wanted = lambda name: not name.endswith(".npz")) -> Iterator[Path]:
    """A local directory with a place's `wanted` files; by default, all but checkpoints."""
    if not is_uri(location):
        yield local_path(location)
        return
    place = _RemotePlace(location)
    try:
        place.fetch(wanted)
        yield place.path
    finally:
        shutil.rmtree(place.path)


def _in_use(name: str) -> InputError:
    return InputError(f"{name} is in use by another process; wait for it, or choose another --out")


class _RemotePlace(Place):
    """Object stores have no locks, so the owner keeps rewriting a lease; one that stands still is free to take."""

    def __init__(self, uri: str) -> None:
        from pyarrow import fs  # slow to import

        name = without_password(uri)
        try:
            self.files, root = fs.FileSystem.from_uri(uri)
        except (ValueError, OSError) as error:
            raise InputError(f"cannot open {name}: {without_password(str(error))}") from None
        super().__init__(Path(tempfile.mkdtemp(prefix="rl-service-")), name)
        self.root, self.owner = root.rstrip("/"), uuid.uuid4().hex
        self._published: dict[str, tuple[int, int]] = {}
        self._leasing = threading.Lock()

    def fetch(self, wanted: Wanted) -> None:
        from pyarrow import fs

        try:
            for info in self.files.get_file_info(fs.FileSelector(self.root, allow_not_found=True, recursive=True)):
                name = info.path.removeprefix(f"{self.root}/")
                if info.is_file and not any(part.startswith(".") for part in name.split("/")) and wanted(name):
                    (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                    with self.files.open_input_stream(info.path, None) as source, (self.path / name).open("wb") as copy:
                        shutil.copyfileobj(source, copy, 2**24)
        except OSError as error:
            raise TrainingError(f"cannot read {self.name}: {error}") from None
        self._published = self._local_files()

    @contextmanager
    def owned(self, wanted: Wanted) -> Iterator[Place]:
        released = threading.Event()
        heart = threading.Thread(target=self._keep_lease, args=[released], daemon=True)
        try:
            self._take_lease()
            heart.start()
            self.fetch(wanted)
        except BaseException:
            released.set()
            shutil.rmtree(self.path)
            raise
        try:
            yield self
        finally:
            try:
                self._publish_at_last()
            finally:
                released.set()
                heart.join()
            with suppress(OSError):
                self.files.delete_file(f"{self.root}/{LOCK}")
            shutil.rmtree(self.path)

    def publish(self) -> None:
        try:
            self._upload()
        except OSError as error:
            log.warning("Cannot write to %s (%.160s); work goes on, and is sent later.", self.name, error)

    def _publish_at_last(self) -> None:
        deadline = time.monotonic() + OUTAGE_SECONDS
        while True:
            try:
                return self._upload()
            except OSError as error:
                if time.monotonic() > deadline:
                    raise TrainingError(
                        f"cannot write to {self.name} ({error}); the files are in {self.path}"
                    ) from None
                time.sleep(HEARTBEAT_SECONDS)

    def _upload(self) -> None:
        """In an order that leaves a sound run at every moment: oldest first, and a result last of all."""
        self._renew_lease()
        present = self._local_files()
        gone = self._published.keys() - present.keys()
        changed = [name for name in present if present[name] != self._published.get(name)]
        for name in gone & {RESULT}:
            self._delete(name)
        for name in sorted(changed, key=lambda name: (name == RESULT, name.endswith(".npz"), present[name])):
            with (self.path / name).open("rb") as source:
                self.files.create_dir(f"{self.root}/{name}".rpartition("/")[0])
                with self.files.open_output_stream(f"{self.root}/{name}", None) as copy:
                    shutil.copyfileobj(source, copy, 2**24)
            self._published[name] = present[name]
        for name in gone - {RESULT}:
            self._delete(name)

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
        with suppress(FileNotFoundError), self.files.open_input_stream(f"{self.root}/{LOCK}") as lease:
            return lease.read().decode()
        return ""

    def _write_lease(self) -> None:
        with self.files.open_output_stream(f"{self.root}/{LOCK}") as lease:
            lease.write(f"{self.owner} {time.time()}".encode())

    def _take_lease(self) -> None:
        try:
            held, deadline = self._read_lease(), time.monotonic() + LEASE_SECONDS
            while held and time.monotonic() < deadline:
                time.sleep(1)
                if self._read_lease() not in (held, ""):
                    raise _in_use(self.name)
            self.files.create_dir(self.root)
            self._write_lease()
        except OSError as error:
            raise InputError(f"--out: cannot use {self.name}: {error}") from None

    def _renew_lease(self) -> None:
        with self._leasing:
            if not self._read_lease().startswith(self.owner):
                raise TrainingError(f"another process has taken over {self.name}; this one's files are in {self.path}")
            self._write_lease()

    def _keep_lease(self, released: threading.Event) -> None:
        while not released.wait(HEARTBEAT_SECONDS):
            with suppress(OSError, TrainingError):  # the next upload reports either
                self._renew_lease()
