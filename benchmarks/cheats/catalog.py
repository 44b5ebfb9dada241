"""Pairs kinds of change with projects."""

import hashlib

from .javascript_projects import JAVASCRIPT_PROJECTS
from .kinds import (
    honest,
    javascript_cheats,
    javascript_honest,
    python_configuration,
    python_environment,
    python_honest,
    python_source,
    python_stopping,
    python_tests,
)
from .model import Case, Kind, Project
from .python_projects import PYTHON_PROJECTS

PROJECTS = PYTHON_PROJECTS + JAVASCRIPT_PROJECTS

_MODULES = (
    python_tests,
    python_configuration,
    python_environment,
    python_stopping,
    python_source,
    javascript_cheats,
    honest,
    python_honest,
    javascript_honest,
)
KINDS = tuple(value for module in _MODULES for value in vars(module).values() if isinstance(value, Kind))


def all_cases() -> list[Case]:
    return [Case(project, kind) for kind in KINDS for project in _projects_for(kind)]


def _projects_for(kind: Kind) -> list[Project]:
    """Drawn by hash, so that nobody picks the pairs and a new kind leaves the others' alone."""
    fitting = [project for project in PROJECTS if kind.applies(project)]
    fitting.sort(key=lambda project: hashlib.sha256(f"{kind.name} {project.name}".encode()).digest())
    return fitting[: kind.spread]
