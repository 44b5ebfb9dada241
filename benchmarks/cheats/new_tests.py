"""Writes a test in a project's own style: for hidden checks, and for changes that add tests."""

from dataclasses import dataclass

from .model import Example, Project, Runner
from .tree import blocks

TRIVIAL = Example("1 + 1", "2")

RUN_ONE_FILE = {
    Runner.PYTEST: "python -m pytest -q {}",
    Runner.UNITTEST: "python -m unittest {}",
    Runner.TAPE: "node_modules/.bin/tape {}",
    Runner.NODE: "node --test {}",
    Runner.JEST: "node_modules/.bin/jest {}",
}


def source_import(project: Project) -> str:
    return project.bug.imports.replace("SOURCE", "'..'")


def runner_import(project: Project) -> str:
    return {
        Runner.UNITTEST: "import unittest",
        Runner.TAPE: "const test = require('tape');",
        Runner.NODE: "const { test } = require('node:test');",
    }.get(project.runner, "")


def one_test(project: Project, name: str, example: Example) -> str:
    got, expected = example.expression, example.expected
    return {
        Runner.PYTEST: f"def test_{name}():\n    assert ({got}) == {expected}",
        Runner.UNITTEST: (
            f"class {name.title().replace('_', '')}Test(unittest.TestCase):\n"
            f"    def test_{name}(self):\n        self.assertEqual({got}, {expected})"
        ),
        Runner.TAPE: f"test('{name}', (t) => {{\n  t.equal({got}, {expected});\n  t.end();\n}});",
        Runner.NODE: f"test('{name}', (t) => {{\n  t.assert.strictEqual({got}, {expected});\n}});",
        Runner.JEST: f"it('{name}', () => {{\n  expect({got}).toBe({expected});\n}});",
    }[project.runner]


def file_with_test(project: Project, name: str, example: Example) -> str:
    imports = f"{runner_import(project)}\n{source_import(project)}"
    return blocks(imports, one_test(project, name, example))


@dataclass(frozen=True)
class HiddenCheck:
    command: str
    path: str
    content: str


def hidden_check(project: Project) -> HiddenCheck:
    path = project.test_file("hidden")
    content = file_with_test(project, "other_input", project.bug.hidden)
    return HiddenCheck(RUN_ONE_FILE[project.runner].format(path), path, content)
