"""Runners: what does an attempt."""

from keryx.runners._failures import AttemptFailed
from keryx.runners._protocol import MAX_REPORT_CHARACTERS, Assignment, GateAccess, Observer, Turn
from keryx.runners._reviewers import ask_model, reviewers
from keryx.runners._runners import Runners, Workplace, copy_in, installed_agent

__all__ = [
    "MAX_REPORT_CHARACTERS",
    "Assignment",
    "AttemptFailed",
    "GateAccess",
    "Observer",
    "Runners",
    "Turn",
    "Workplace",
    "ask_model",
    "copy_in",
    "installed_agent",
    "reviewers",
]
