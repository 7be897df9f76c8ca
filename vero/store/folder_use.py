"""Who else uses the files under `.vero/`: other processes now, and other databases ever."""

import fcntl
import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager

from vero.system.home import Home

_WAIT_SECONDS, _POLL_SECONDS = 2.0, 0.05
_OWN = "sqlite"


class FolderUse:
    """A shared lock, held while a store is open, so that no file is removed between its writing and its row."""

    def __init__(self, home: Home, server: str | None) -> None:
        """`server` names the database, unless it is the home's own file."""
        self._home, self.records = home, home.folder("databases")
        self._name = hashlib.sha256(server.encode()).hexdigest()[:16] if server else _OWN
        self._lock = (home.folder("locks") / "files").open("ab")
        fcntl.flock(self._lock, fcntl.LOCK_SH)
        if not (own := self.records / self._name).exists():
            # A release that kept no such record may have stored these for a database on a server.
            if not server and any(home.state.glob("artifacts/*")) and not home.database.exists():
                (self.records / "unknown").touch()
            own.touch()

    def has_other_databases(self) -> bool:
        names = {record.name for record in self.records.iterdir()} - {_OWN}
        return bool((names | ({_OWN} if self._home.database.exists() else set())) - {self._name})

    @contextmanager
    def alone(self) -> Iterator[bool]:
        """True if no other store is open on the home. None then opens until the block ends."""
        deadline = time.monotonic() + _WAIT_SECONDS
        try:
            while not (taken := self._try_alone()) and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
            if not taken:
                fcntl.flock(self._lock, fcntl.LOCK_SH)  # A failed attempt gives up the shared lock.
            yield taken
        finally:
            fcntl.flock(self._lock, fcntl.LOCK_SH)

    def _try_alone(self) -> bool:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def close(self) -> None:
        self._lock.close()
