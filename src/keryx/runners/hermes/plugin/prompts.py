"""Switching Hermes's own approval prompts off, so that nobody is asked twice."""

import os
import threading

VARIABLE = "KERYX_HERMES_APPROVALS"
"""`approvals.mode` in config.yaml refers to it. Without the plugin it is unset, and Hermes then asks by itself."""


class OwnPrompts:
    def __init__(self, usual_mode: str) -> None:
        self._usual_mode, self._lock = usual_mode, threading.Lock()
        self._approved: set[tuple[str, str]] = set()
        os.environ[VARIABLE] = usual_mode

    @property
    def are_suspended(self) -> bool:
        """Whether they are off. That holds for the whole process, so for other sessions' calls too."""
        return bool(self._approved) and self._usual_mode != "off"

    def suspend(self, task: str, call: str) -> None:
        """Turn them off while a call that the hub approved is running."""
        with self._lock:
            self._approved.add((task, call))
            os.environ[VARIABLE] = "off"

    def restore(self, task: str, call: str | None = None) -> None:
        """End the suspension for one call, or without `call` for every call of the task."""
        with self._lock:
            self._approved -= {each for each in self._approved if each[0] == task and call in (None, each[1])}
            os.environ[VARIABLE] = "off" if self._approved else self._usual_mode
