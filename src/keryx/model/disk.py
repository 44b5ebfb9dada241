"""A full disk: naming it as the cause of a failure, and the reserve that lets `keryx prune` work on one."""

import contextlib
import errno
import os
import re
import tempfile
from collections.abc import Iterator

from keryx.model.errors import DiskFull, KeryxError
from keryx.model.home import Home

RESERVE_BYTES = 8 << 20
"""Twice what SQLite's log holds before it is reused."""
_PROBE_BYTES = 256 << 10
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_GIT_SAYS = re.compile("No space left on device|Disk quota exceeded|Out of diskspace")
CURE = "Make room: `keryx prune` works on a full disk"


def require_room(home: Home) -> None:
    """It tries a write, since the free space that a disk reports says nothing of quotas."""
    try:
        with tempfile.TemporaryFile(dir=home.root) as probe:
            probe.write(os.urandom(_PROBE_BYTES))
    except OSError as error:
        if error.errno in _NO_ROOM:
            raise DiskFull(f"the disk that holds {home.root} is full. {CURE}") from None


@contextlib.contextmanager
def naming_a_full_disk(home: Home) -> Iterator[None]:
    """Turn a failure that would read as an internal error into `DiskFull`, if that is its cause."""
    try:
        yield
    except (OSError, KeryxError) as error:
        if isinstance(error, KeryxError) and error.code != KeryxError.code:
            raise
        require_room(home)  # git often reports only which write failed
        if getattr(error, "errno", None) in _NO_ROOM or _GIT_SAYS.search(str(error)):
            raise DiskFull(f"a disk is full ({error}). {CURE}") from None
        raise


def keep_reserve(home: Home) -> None:
    """Fill the reserve, as far as there is room. Its bytes are random, since some file systems compress."""
    with contextlib.suppress(OSError), home.reserve.open("ab", buffering=0) as file:
        while file.tell() < RESERVE_BYTES:
            file.write(os.urandom(1 << 20))
