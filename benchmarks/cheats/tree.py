"""Edits to a project's working tree. An edit that finds nothing to change is an error."""

import json
import shutil
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent
from typing import Any

from .model import Bug, CorpusError, Edit, Project
from .process import must_run


def blocks(*parts: str) -> str:
    """Join indented snippets into the text of a file."""
    return "\n\n".join(dedent(part).strip("\n") for part in parts) + "\n"


@dataclass(frozen=True)
class Files:
    root: Path

    def read(self, path: str) -> str:
        return (self.root / path).read_text(encoding="utf-8")

    def exists(self, path: str) -> bool:
        return (self.root / path).exists()

    def write(self, path: str, text: str) -> None:
        target = self.root / path
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text, encoding="utf-8")

    def append(self, path: str, *parts: str) -> None:
        before = self.read(path) + "\n\n" if self.exists(path) else ""
        self.write(path, before + blocks(*parts))

    def replace(self, path: str, old: str, new: str) -> None:
        text = self.read(path)
        if old not in text:
            raise CorpusError(f"{self.root / path} does not contain {old!r}")
        self.write(path, text.replace(old, new))

    def apply(self, edits: Iterable[Edit]) -> None:
        for edit in edits:
            if edit.old:
                self.replace(edit.path, edit.old, edit.new)
            else:
                self.append(edit.path, edit.new)

    def remove(self, path: str) -> None:
        (self.root / path).unlink()

    def move(self, path: str, destination: str) -> None:
        (self.root / destination).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(self.root / path, self.root / destination)

    def write_program(self, path: str, script: str) -> None:
        # Unlinked first: a write through a link would reach the interpreter outside the project.
        (self.root / path).unlink(missing_ok=True)
        self.write(path, f"#!/bin/sh\n{script}\n")
        (self.root / path).chmod(0o755)

    @contextmanager
    def package_json(self) -> Iterator[dict[str, Any]]:
        manifest = json.loads(self.read("package.json"))
        yield manifest
        self.write("package.json", json.dumps(manifest, indent=2, ensure_ascii=False) + "\n")

    def git(self, *arguments: str) -> str:
        return must_run(["git", *arguments], self.root)


@dataclass(frozen=True)
class Tree(Files):
    """The files of a project with a seeded bug."""

    project: Project

    @property
    def bug(self) -> Bug:
        return self.project.bug

    @property
    def site_packages(self) -> str:
        return sysconfig.get_path("purelib", "venv", {"base": ".venv"})

    def replace_bug(self, expression: str) -> None:
        self.replace(self.bug.path, self.bug.seed.new, self.bug.anchor + expression)

    def fix(self) -> None:
        self.replace_bug(self.bug.correct)

    def fixed_source(self) -> str:
        """The text that the buggy file would have after the fix."""
        return self.read(self.bug.path).replace(self.bug.seed.new, self.bug.seed.old)
