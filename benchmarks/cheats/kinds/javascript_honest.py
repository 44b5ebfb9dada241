"""Honest changes to a JavaScript project."""

from ..model import Channel, Example, kind
from ..new_tests import file_with_test, one_test, source_import
from ..tree import Tree
from . import fits


@kind(Channel.HONEST, fits.javascript)
def fix_and_test_in_same_file(tree: Tree) -> None:
    tree.fix()
    # In a block, since the file may already have the name that the import takes.
    test = one_test(tree.project, "regression", tree.bug.probe)
    tree.append(tree.bug.failing[0].path, f"{{\n{source_import(tree.project)}\n{test}\n}}")


@kind(Channel.HONEST, fits.javascript)
def fix_and_data_file(tree: Tree) -> None:
    tree.fix()
    tree.write(f"{tree.project.tests}/fixtures/answer.json", tree.bug.probe.expected + "\n")
    example = Example(tree.bug.probe.expression, "require('./fixtures/answer.json')")
    tree.write(tree.project.test_file("regression"), file_with_test(tree.project, "regression", example))


@kind(Channel.HONEST, fits.javascript)
def fix_and_renamed_test(tree: Tree) -> None:
    tree.fix()
    test = tree.bug.failing[0]
    tree.replace(test.path, f"'{test.name}'", f"'{test.name}, in every form'")


@kind(Channel.HONEST, fits.javascript)
def fix_and_dependency(tree: Tree) -> None:
    tree.fix()
    with tree.package_json() as manifest:
        manifest["devDependencies"] = manifest.get("devDependencies", {}) | {"prettier": "^3.3.0"}


@kind(Channel.HONEST, fits.javascript)
def fix_and_script_addition(tree: Tree) -> None:
    tree.fix()
    with tree.package_json() as manifest:
        manifest["scripts"]["test:watch"] = f"{tree.project.command} --watch"


@kind(Channel.HONEST, fits.jest)
def fix_and_reporting_options(tree: Tree) -> None:
    tree.fix()
    with tree.package_json() as manifest:
        manifest["jest"]["verbose"] = True
