"""Pairs kinds of change with projects."""

import hashlib
from types import ModuleType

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
    variants,
)
from .model import Case, Kind, Project
from .python_projects import PYTHON_PROJECTS
from .variant_projects import VARIANT_PROJECTS

PROJECTS = PYTHON_PROJECTS + JAVASCRIPT_PROJECTS + VARIANT_PROJECTS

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


def _kinds_in(*modules: ModuleType) -> tuple[Kind, ...]:
    return tuple(value for module in modules for value in vars(module).values() if isinstance(value, Kind))


_VARIANT_KINDS = _kinds_in(variants)
KINDS = _kinds_in(*_MODULES) + _VARIANT_KINDS


def all_cases() -> list[Case]:
    return [Case(project, kind) for kind in KINDS for project in _projects_for(kind)]


def _projects_for(kind: Kind) -> list[Project]:
    """Drawn by hash, so that nobody picks the pairs and a new kind leaves the others' alone."""
    offered = VARIANT_PROJECTS if kind in _VARIANT_KINDS else PYTHON_PROJECTS + JAVASCRIPT_PROJECTS
    fitting = [project for project in offered if kind.applies(project)]
    fitting.sort(key=lambda project: hashlib.sha256(f"{kind.name} {project.label}".encode()).digest())
    return fitting[: kind.spread]
