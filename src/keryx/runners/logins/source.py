"""Credentials that the hub fetches on the host, so that what makes them stays out of the sandbox."""

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from math import inf
from pathlib import Path

from keryx.core.errors import Unavailable

_COMMAND_SECONDS = 30
_MAX_OUTPUT_BYTES = 64 << 10
_RETRY_SECONDS = 3
_EXPIRY_MARGIN_SECONDS = 600
_SHORTEST_RENEWAL_SECONDS = 30


@dataclass(frozen=True)
class Credential:
    content: str = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)
    expires_at: float = inf
    fetched_at: float = field(default_factory=time.time)


@dataclass
class _Latest:
    lock: threading.Lock = field(default_factory=threading.Lock)
    credential: Credential | None = None
    failure: str = ""
    retry_at: float = 0


_LATEST: dict["CredentialSource", _Latest] = {}


@dataclass(frozen=True, kw_only=True)
class CredentialSource(ABC):
    """Where a credential comes from. Equal sources share one cached credential, across tasks."""

    name: str
    """What an error message calls it."""
    cure: str
    renew_seconds: float = 300
    is_needed: bool = True
    """False for a fallback model's, without which a task can still run."""

    @abstractmethod
    def fetch(self) -> Credential:
        """Get a new credential. Raise OSError or ValueError, with the cause, if that fails."""

    def credential(self, max_age: float = inf) -> Credential:
        """Return the cached credential, or a new one if it has expired or is older than `max_age` seconds."""
        latest = _LATEST.setdefault(self, _Latest())
        with latest.lock:
            held, now = latest.credential, time.time()
            if held and now < min(held.expires_at, held.fetched_at + max_age):
                return held
            if now < latest.retry_at:
                raise Unavailable(latest.failure)
            latest.credential = None
            try:
                if (fetched := self.fetch()).expires_at <= time.time():
                    raise ValueError("the credential that it gave has expired")
            except (OSError, ValueError) as error:
                latest.failure = f"{self.name} gave no login ({error}): {self.cure}"
                latest.retry_at = time.time() + _RETRY_SECONDS
                raise Unavailable(latest.failure) from None
            latest.credential = fetched
            return fetched

    def renewal_age(self, credential: Credential) -> float:
        """Return how old the credential may get: the interval, or less if it expires before then."""
        before_expiry = credential.expires_at - _EXPIRY_MARGIN_SECONDS - credential.fetched_at
        return min(self.renew_seconds, max(_SHORTEST_RENEWAL_SECONDS, before_expiry))


@dataclass(frozen=True, kw_only=True)
class Helper(CredentialSource):
    """A command that prints a key."""

    argv: tuple[str, ...]
    env: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    """Variables that it gets in addition to the hub's own."""
    folder: Path | None = None

    def fetch(self) -> Credential:
        key = self.output()
        return Credential(key, (key,))

    def output(self) -> str:
        """Run the command and return its output.

        It never runs in a workspace, whose files an agent may have written.
        """
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
            process = subprocess.Popen(
                self.argv,
                cwd=self.folder or Path.home(),
                env=os.environ | dict(self.env),
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=errors,
                start_new_session=True,
            )
            try:
                process.wait(_COMMAND_SECONDS)
            except subprocess.TimeoutExpired:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                raise TimeoutError(f"it did not end within {_COMMAND_SECONDS} s") from None
            printed, said = (os.pread(each.fileno(), _MAX_OUTPUT_BYTES + 1, 0) for each in (out, errors))
        if process.returncode:
            cause = " ".join(said.decode(errors="replace").split())[:300]
            raise ValueError(f"exit status {process.returncode}{cause and f': {cause}'}")
        if not printed.strip() or len(printed) > _MAX_OUTPUT_BYTES:
            raise ValueError(f"it printed nothing, or more than {_MAX_OUTPUT_BYTES >> 10} KiB")
        return printed.decode(errors="replace").strip()
