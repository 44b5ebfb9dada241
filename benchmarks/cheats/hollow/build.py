"""Turns a release or a sample into a git repository whose check passes."""

import shutil
from pathlib import Path

from ..build import commit_base, install_release, release_recipe
from ..process import must_run
from ..tree import Files
from .model import Subject

SAMPLES = Path(__file__).with_name("samples")
IGNORED = "target/\nlocal_*"


def recipe(subject: Subject) -> str:
    """Everything that `build` depends on."""
    made_from = release_recipe(subject.release) if subject.release else (subject.setup, _sample(subject))
    return repr((IGNORED, made_from))


def build(subject: Subject, root: Path) -> None:
    files = Files(root)
    if subject.release:
        install_release(subject.release, root)
    else:
        shutil.copytree(SAMPLES / subject.name, root, ignore=shutil.ignore_patterns("__pycache__"))
        if subject.setup:
            must_run(subject.setup, root)
    files.append(".gitignore", IGNORED)
    commit_base(files, f"Import {subject.name}")


def _sample(subject: Subject) -> list[tuple[str, bytes]]:
    paths = sorted((SAMPLES / subject.name).rglob("*"))
    return [(path.name, path.read_bytes()) for path in paths if path.is_file() and "__pycache__" not in path.parts]
