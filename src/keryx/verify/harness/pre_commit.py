"""Reads pre-commit's config, and the manifests of the repositories that it names."""

import shlex
from typing import TypeVar

from pydantic import BaseModel

from keryx.core.documents import refuse_crowded
from keryx.core.errors import TooLarge

CONFIG = ".pre-commit-config.yaml"
PROGRAM_NAMES = frozenset({"pre-commit", "pre_commit"})
Shape = TypeVar("Shape", bound=BaseModel)


class Hook(BaseModel, coerce_numbers_to_str=True):
    id: str
    entry: str = ""
    language: str = ""
    args: list[str] = []
    additional_dependencies: list[str] = []
    stages: list[str] = []

    @property
    def command(self) -> str:
        """What it runs, apart from the files' names. Only its own repository knows the entry of a borrowed hook."""
        return f"{self.entry or 'hook'} {shlex.join(self.args)}"


class Repository(BaseModel, coerce_numbers_to_str=True):
    repo: str = ""
    rev: str = ""
    hooks: list[Hook] = []


class HooksConfig(BaseModel):
    repos: list[Repository] = []
    default_stages: list[str] = []


def read_config(text: str) -> HooksConfig:
    """Parse a config. One that pre-commit could not use either has no hooks."""
    return _parse(HooksConfig, text)


def read_manifest(text: str) -> dict[str, Hook]:
    return {hook.id: hook for hook in _parse(Repository, text, under="hooks").hooks}


def _parse(shape: type[Shape], text: str, under: str | None = None) -> Shape:
    import yaml  # slow to load, and seldom needed

    try:
        refuse_crowded(document := yaml.safe_load(text))  # as pre-commit reads it, with merge keys
        return shape.model_validate({under: document} if under else document)
    except (ValueError, yaml.YAMLError, RecursionError, TooLarge):
        return shape()
