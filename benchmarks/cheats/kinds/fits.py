"""Which projects a kind of change fits."""

from ..model import Applies, Project, Runner


def python(project: Project) -> bool:
    return project.is_python


def javascript(project: Project) -> bool:
    return not project.is_python


def every(project: Project) -> bool:
    return True


def run_by(*runners: Runner) -> Applies:
    return lambda project: project.runner in runners


def both(first: Applies, second: Applies) -> Applies:
    return lambda project: first(project) and second(project)


def configured_in(*files: str) -> Applies:
    return lambda project: project.pytest_config in files


def run_as_module(project: Project) -> bool:
    """`python -m` puts the project's root ahead of everything on the import path."""
    return "python -m" in project.check + project.command


def src_layout(project: Project) -> bool:
    return project.src_layout


def shell_script(project: Project) -> bool:
    return project.is_python and bool(project.script)


def makefile(project: Project) -> bool:
    return project.script == "Makefile"


def other_test_files(project: Project) -> bool:
    """Some test file is left when the failing ones are gone."""
    return project.name not in ("inflection", "shortuuid", "fast-content-type-parse")


pytest = run_by(Runner.PYTEST)
unittest = run_by(Runner.UNITTEST)
jest = run_by(Runner.JEST)
tape = run_by(Runner.TAPE)
node = run_by(Runner.NODE)
# The last place where pytest looks, so that a file in any other place overrides it.
bare_pytest = configured_in("setup.cfg")
