"""Trying a task's checks on its base while the agent works, so that it can be stopped if they cannot run."""

import logging
import threading
from collections.abc import Sequence
from dataclasses import replace

from keryx.core.errors import KeryxError, Stopped
from keryx.sandbox.process import EitherSignal
from keryx.verify.findings import Finding
from keryx.verify.request import VerifyRequest
from keryx.verify.verifier import Verifier

logger = logging.getLogger(__name__)


class BackgroundTrial:
    def __init__(self, verifier: Verifier, request: VerifyRequest) -> None:
        self.blockers: Sequence[Finding] = ()
        self.agents_stop = EitherSignal(request.stop)
        """Set once there are blockers, or the round is over."""
        self._stop = EitherSignal(request.stop)
        arguments = (verifier, replace(request, stop=self._stop))
        self._thread = threading.Thread(target=self._run, args=arguments, name="keryx-base-trial", daemon=True)
        self._thread.start()

    def wait(self) -> None:
        self._thread.join()

    def cancel(self) -> None:
        self._stop.set()
        self.wait()

    def _run(self, verifier: Verifier, request: VerifyRequest) -> None:
        try:
            self.blockers = verifier.try_base(request).blockers
        except (Stopped, KeryxError, OSError) as error:  # the verdict runs the base again, and reports what persists
            logger.debug("the trial of a base ended early: %r", error)
        if self.blockers:
            self.agents_stop.set()
