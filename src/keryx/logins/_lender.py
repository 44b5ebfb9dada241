"""Carrying out a loan for one process of an agent."""

import contextlib
import logging
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from keryx.logins._google import GOOGLE_FILE
from keryx.logins._loan import FOLDER_VARIABLE, Loan
from keryx.logins._source import Credential, Source
from keryx.model.errors import KeryxError
from keryx.model.files import write_atomically
from keryx.model.mount import Mount
from keryx.model.redaction import Redactor

_JUST_FETCHED_SECONDS = 30
"""An agent would run its helper as it starts. The run at submission stands in for that if it is this recent."""
_CHECK_SECONDS = 0.25
_RETRY_SECONDS = 30
_log = logging.getLogger(__name__)


class Lender:
    """Writes a loan's files, and keeps its credentials fresh until it is closed."""

    def __init__(self, loan: Loan, folder: Path, redactor: Redactor, *, isolated: bool) -> None:
        """`folder` is new. A sandboxed agent can only read it, through `mounts`."""
        self._loan, self._folder, self._redactor = loan, folder, redactor
        self._seen_at = Path("/run/keryx/lent") if isolated else folder
        self._due = dict.fromkeys(loan.renewed_files, 0.0)
        self._closed, self._is_refused = threading.Event(), threading.Event()
        self._close_server: Callable[[], None] | None = None
        self.endpoints = loan.endpoints
        self.env = {name: str(self._seen_at / file) for name, file in loan.path_variables.items()}
        """These go after the runner's own `env`, which may name the files that they stand in for."""
        self.mounts: list[Mount] = []
        if loan.files or loan.renewed_files or loan.google:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.env[FOLDER_VARIABLE] = str(self._seen_at)
            self.mounts.append(Mount(folder, self._seen_at))
        for name, content in loan.files.items():
            self._write(name, content)
        for name, source in loan.renewed_files.items():
            with contextlib.suppress(*() if source.is_needed else (KeryxError,)):
                self._renew(name, min(_JUST_FETCHED_SECONDS, source.renew_seconds))
        if loan.google:
            self._serve_tokens(loan.google)
        if loan.renewed_files:
            threading.Thread(target=self._keep_fresh, name="keryx-renewal", daemon=True).start()

    def renew_now(self) -> None:
        """The model's provider has turned a credential down."""
        self._is_refused.set()

    def close(self) -> None:
        if self._close_server and not self._closed.is_set():
            self._close_server()
        self._closed.set()

    def _write(self, name: str, content: str) -> None:
        write_atomically(self._folder / name, content.encode())

    def _learnt(self, source: Source, max_age: float) -> Credential:
        credential = source.credential(max_age)
        self._redactor.learn(credential.secrets)
        return credential

    def _renew(self, name: str, max_age: float) -> None:
        source = self._loan.renewed_files[name]
        credential = self._learnt(source, max_age)
        self._write(name, credential.content)
        self._due[name] = credential.fetched_at + source.renewal_age(credential)

    def _keep_fresh(self) -> None:
        """After a failure the old credential stays, since it may still be good."""
        while not self._closed.wait(_CHECK_SECONDS):
            if is_refused := self._is_refused.is_set():
                self._is_refused.clear()
            for name in [name for name, due in self._due.items() if is_refused or due <= time.time()]:
                try:
                    self._renew(name, _CHECK_SECONDS)
                except (KeryxError, OSError) as error:
                    self._due[name] = time.time() + _RETRY_SECONDS
                    if not self._closed.is_set():
                        _log.warning("%s", self._redactor.text(str(error)))

    def _serve_tokens(self, source: Source) -> None:
        from keryx.logins._token_server import TokenServer  # its HTTP library is slow to load

        server = TokenServer(lambda: self._learnt(source, source.renewal_age(source.credential())))
        self._close_server = server.close
        self._redactor.learn([server.password])
        self._write("google-password", server.password)
        quota_project = self._loan.variables.get("GOOGLE_CLOUD_QUOTA_PROJECT")
        self._write(GOOGLE_FILE, server.login(self._seen_at / "google-password", quota_project))
        self.endpoints += (server.url,)
        variables = os.environ | self._loan.variables
        direct = ",".join(filter(None, [variables.get("no_proxy") or variables.get("NO_PROXY"), "127.0.0.1"]))
        self.env |= {"NO_PROXY": direct, "no_proxy": direct}
