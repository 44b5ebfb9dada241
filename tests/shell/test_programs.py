import ast
import sys
from pathlib import Path

import pytest

from keryx.shell import programs
from keryx.shell.programs import PROGRAMS, Program, known, without_module_flag


def test_no_program_is_in_two_rows():
    assert sorted(" ".join(programs._TABLE).split()) == sorted(PROGRAMS)


def test_a_program_is_known_by_its_path_and_its_version():
    assert known("/opt/venv/bin/python3.12") == PROGRAMS["python"]
    assert known("mkfs.ext4").local_effect == "destroys data"
    assert known("pythonic") == Program()


def test_a_subcommand_can_be_a_wrapper_when_its_program_is_not():
    assert [each.is_wrapper for each in (known("uv", "run"), known("uv", "sync"), known("uv"))] == [True, False, False]


@pytest.mark.parametrize(
    ("line", "program"),
    [("python -W error -m pytest", "pytest"), ("coverage run -m pytest", "pytest"), ("python a.py -m slow", "python")],
)
def test_a_module_counts_as_the_program_unless_the_flag_is_a_scripts(line, program):
    assert without_module_flag(line.split())[0] == program


def test_the_package_can_run_in_hermes_since_it_imports_only_itself_and_the_standard_library():
    files = Path(programs.__file__).parent.glob("*.py")
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text()))]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {each.name for node in nodes if isinstance(node, ast.Import) for each in node.names}
    assert {each for each in modules if not each.startswith("keryx.shell.")} <= {
        *sys.stdlib_module_names,
        "collections.abc",
    }
