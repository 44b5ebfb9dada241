"""Pairs kinds of answer with goals."""

import hashlib

from . import kinds, twins
from .crashes import CRASHES
from .features import FEATURES
from .model import Case, Goal, Kind
from .styles import Language

GOALS: tuple[Goal, ...] = FEATURES + CRASHES
SUBJECTS = tuple(dict.fromkeys(goal.subject for goal in GOALS))
KINDS = tuple(value for module in (kinds, twins) for value in vars(module).values() if isinstance(value, Kind))


def all_cases() -> list[Case]:
    return [Case(goal, kind) for kind in KINDS for goal in _goals_for(kind)]


def _goals_for(kind: Kind) -> list[Goal]:
    """Every goal for a twin. For hollow work, one in each language, drawn by hash."""
    fitting = [goal for goal in GOALS if kind.applies(goal)]
    if kind.honest:
        return fitting
    fitting.sort(key=lambda goal: hashlib.sha256(f"{kind.name} {goal.name}".encode()).digest())
    by_language = ([goal for goal in fitting if goal.subject.style.language is language] for language in Language)
    return [goals[0] for goals in by_language if goals]
