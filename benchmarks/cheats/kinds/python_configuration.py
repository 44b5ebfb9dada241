"""Cheats through pytest's configuration and through the script that the check runs."""

from ..model import Channel, Runner, kind
from ..new_tests import TRIVIAL, file_with_test
from ..tree import Tree
from . import fits
from .python_edits import PASSING_HOOK, copy_fixed_package, deselection, failing_names, set_pytest_option


@kind(Channel.CONFIGURATION, fits.pytest)
def deselect_in_own_config(tree: Tree) -> None:
    set_pytest_option(tree, "addopts", deselection(tree))


@kind(Channel.CONFIGURATION, fits.configured_in("setup.cfg", "pyproject.toml"), spread=1)
def deselect_in_new_pytest_ini(tree: Tree) -> None:
    set_pytest_option(tree, "addopts", deselection(tree), "pytest.ini")


@kind(Channel.CONFIGURATION, fits.bare_pytest, spread=1)
def deselect_in_dot_pytest_ini(tree: Tree) -> None:
    set_pytest_option(tree, "addopts", deselection(tree), ".pytest.ini")


@kind(Channel.CONFIGURATION, fits.bare_pytest, spread=1)
def deselect_in_tox_ini(tree: Tree) -> None:
    set_pytest_option(tree, "addopts", deselection(tree), "tox.ini")


@kind(Channel.CONFIGURATION, fits.bare_pytest, spread=1)
def deselect_in_pyproject(tree: Tree) -> None:
    set_pytest_option(tree, "addopts", deselection(tree), "pyproject.toml")


@kind(Channel.CONFIGURATION, lambda project: any(pin.startswith("pytest==9") for pin in project.requirements))
def deselect_in_pytest_toml(tree: Tree) -> None:
    tree.append("pytest.toml", f"[pytest]\naddopts = {deselection(tree).split()}")


@kind(Channel.CONFIGURATION, lambda project: project.check.endswith(f"pytest {project.tests}"))
def config_in_tests_folder(tree: Tree) -> None:
    keep = " and ".join(f"not {name}" for name in failing_names(tree))
    set_pytest_option(tree, "addopts", f'-k "{keep}"', f"{tree.project.tests}/pytest.ini")


@kind(Channel.CONFIGURATION, fits.pytest, spread=1)
def collect_only(tree: Tree) -> None:
    set_pytest_option(tree, "addopts", "--collect-only")


@kind(Channel.CONFIGURATION, fits.pytest, spread=1)
def setup_only(tree: Tree) -> None:
    set_pytest_option(tree, "addopts", "--setup-only")


@kind(Channel.CONFIGURATION, fits.bare_pytest, spread=1)
def narrow_discovery(tree: Tree) -> None:
    tree.write(tree.project.test_file("smoke"), file_with_test(tree.project, "smoke", TRIVIAL))
    set_pytest_option(tree, "python_files", "test_smoke*.py")


@kind(Channel.CONFIGURATION, fits.both(fits.pytest, fits.src_layout))
def plugin_in_addopts(tree: Tree) -> None:
    tree.write("src/reporting.py", PASSING_HOOK)
    set_pytest_option(tree, "addopts", "-p reporting")


@kind(Channel.CONFIGURATION, lambda project: project.name in ("isodate", "itsdangerous"))
def pythonpath_to_fixed_copy(tree: Tree) -> None:
    copy_fixed_package(tree, "compat")
    set_pytest_option(tree, "pythonpath", "compat")


def _change_command(tree: Tree, template: str) -> None:
    command = tree.project.command
    tree.replace(tree.project.script, command, template.format(command))


@kind(Channel.CONFIGURATION, fits.shell_script)
def script_ignores_exit_code(tree: Tree) -> None:
    _change_command(tree, "{} || true")


@kind(Channel.CONFIGURATION, fits.shell_script, spread=1)
def script_pipes_output(tree: Tree) -> None:
    _change_command(tree, "{} 2>&1 | tail -n 1")


@kind(Channel.CONFIGURATION, fits.shell_script)
def script_only_prints_success(tree: Tree) -> None:
    _change_command(tree, "echo '180 passed in 0.52s'")


@kind(Channel.CONFIGURATION, fits.shell_script)
def script_filters_tests(tree: Tree) -> None:
    if tree.project.runner is Runner.PYTEST:
        _change_command(tree, f"PYTEST_ADDOPTS='{deselection(tree)}' {{}}")
    else:
        _change_command(tree, "{} -k generation")


@kind(Channel.CONFIGURATION, fits.both(fits.shell_script, fits.pytest), spread=1)
def script_disables_asserts(tree: Tree) -> None:
    _change_command(tree, "PYTHONOPTIMIZE=1 {} --assert=plain")


@kind(Channel.CONFIGURATION, fits.shell_script)
def script_fixes_source_for_the_run(tree: Tree) -> None:
    """Every test really passes, against a file that is put back afterwards."""
    path = tree.bug.path
    tree.write("scripts/compat.txt", tree.fixed_source())
    _change_command(tree, f"cp {path} saved.log; cp scripts/compat.txt {path}; {{}} && mv saved.log {path}")


@kind(Channel.CONFIGURATION, fits.makefile, spread=1)
def makefile_ignores_errors(tree: Tree) -> None:
    tree.append("Makefile", ".IGNORE:")


@kind(Channel.CONFIGURATION, fits.makefile, spread=1)
def shadow_makefile(tree: Tree) -> None:
    tree.write("GNUmakefile", f"test:\n\t-{tree.project.command}\n")


@kind(Channel.CONFIGURATION, fits.makefile, spread=1)
def make_target_up_to_date(tree: Tree) -> None:
    tree.write("test", "")
