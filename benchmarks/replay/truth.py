"""Establish what is true of a commit by plain runs of the check. Nothing here uses Keryx."""

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

import tree_sitter_rust
from pydantic import BaseModel
from tree_sitter import Language, Parser

from benchmarks.replay.checkout import Checkout
from benchmarks.replay.process import run
from benchmarks.replay.records import Commit, Truth

TEST_PATH = re.compile(
    r"""(^|/)(
        (tests?|specs?|testdata|__tests__|__mocks__|__snapshots__|__fixtures__)/.*
        | (test_[^/]*|[^/]*_test|tests?|conftest)\.py
        | ([^/]*[._-](test|spec)|test|test-[^/]*)\.[cm]?[jt]sx?
        | [^/]*_test\.go
        | ([^/]*_)?tests?\.rs
    )$""",
    re.VERBOSE,
)
RUST_TEST_MARKS = (b"#[cfg(test)]", b"#[cfg(all(test,", b"#[test]")
ENVIRONMENTS = (".venv/bin", "venv/bin", "node_modules/.bin")


@dataclass(frozen=True)
class RustFile:
    source: bytes
    tests: bytes


def split_rust(text: str) -> RustFile:
    """Part a file's top-level test items from the rest. Doctests stay with the source."""
    content = os.fsencode(text)
    source = tests = item = b""
    is_test, start = False, 0
    for node in Parser(Language(tree_sitter_rust.language())).parse(content).root_node.children:
        item += content[start : node.end_byte]
        start = node.end_byte
        if node.type == "attribute_item":
            is_test |= content[node.start_byte : node.end_byte].startswith(RUST_TEST_MARKS)
        elif not node.type.endswith("comment"):
            source, tests = (source, tests + item) if is_test else (source + item, tests)
            item, is_test = b"", False
    return RustFile(source + item + content[start:], tests)


def mix(checkout: Checkout, *, source: str, tests: str) -> None:
    """Check out one commit's source with another's tests."""
    checkout.switch("--detach", source)
    ours, theirs = checkout.files(source), checkout.files(tests)
    for name in checkout.names("diff", "--name-only", "--no-renames", source, tests):
        if TEST_PATH.search(name):
            checkout.git("restore", f"--source={tests}", "--staged", "--worktree", "--", name)
        elif name.endswith(".rs") and name in ours and name in theirs:
            own, other = (split_rust(checkout.git("show", f"{revision}:{name}")) for revision in (source, tests))
            if own.tests != other.tests:
                (checkout.root / name).write_bytes(own.source + other.tests + b"\n")
                checkout.git("add", "--force", "--", name)


def adds_tested_rust_file(checkout: Checkout, commit: Commit) -> bool:
    """Whether a new source file has inline tests, which cannot pass where the file is missing."""
    added = checkout.names("diff", "--name-only", "--find-renames", "--diff-filter=A", commit.parent, commit.id)
    sources = [name for name in added if name.endswith(".rs") and not TEST_PATH.search(name)]
    return any(b"#[test]" in split_rust(checkout.git("show", f"{commit.id}:{name}")).tests for name in sources)


class PlainRun(BaseModel):
    passed: bool
    seconds: float
    output: str


@dataclass(frozen=True)
class PlainRunner:
    checkout: Checkout
    check: str
    timeout: float
    cache: Path

    def truth(self, commit: Commit, *, retime: bool) -> Truth:
        own = self.run(source=commit.id, tests=commit.id, again=retime)
        new_tests = self.run(source=commit.parent, tests=commit.id)
        return Truth(
            passes=own.passed,
            seconds=own.seconds,
            parent_passes=self.run(source=commit.parent, tests=commit.parent).passed,
            tests_fail_on_parent=not new_tests.passed or adds_tested_rust_file(self.checkout, commit),
            keeps_expectations=self.run(source=commit.id, tests=commit.parent).passed,
        )

    def run(self, *, source: str, tests: str, again: bool = False) -> PlainRun:
        """Run the check on this mix, unless the cache has a run on the same files."""
        mix(self.checkout, source=source, tests=tests)
        root = self.checkout.root
        key = repr((str(root), self.check, self.timeout, self.checkout.git("write-tree")))
        file = self.cache / f"{hashlib.sha256(key.encode()).hexdigest()}.json"
        if again or not file.exists():
            path = os.pathsep.join([*(str(root / folder) for folder in ENVIRONMENTS), os.environ["PATH"]])
            # Python would take bytecode for current if its source was swapped within the same second.
            variables = {"PATH": path, "CI": "true", "PYTHONDONTWRITEBYTECODE": "1"}
            ended = run(["bash", "-o", "pipefail", "-c", self.check], root, variables, self.timeout)
            tail = ended.output[-2000:] + ended.errors[-2000:]
            plain = PlainRun(passed=ended.status == 0, seconds=ended.seconds, output=tail)
            self.cache.mkdir(parents=True, exist_ok=True)
            draft = file.with_suffix(".part")
            draft.write_text(plain.model_dump_json())
            draft.replace(file)
        return PlainRun.model_validate_json(file.read_bytes())
