"""Second setups of some releases: a check behind a wrapper, and tests that assert through a helper."""

from dataclasses import replace

from .javascript_projects import CONTENT_TYPE
from .model import Edit, Project
from .python_projects import INFLECTION, SHORTUUID

GATE = "gate.sh"
WRAPPED_CHECKS = {
    "bash": f"bash -euo pipefail {GATE}",
    "timeout": f"timeout -s KILL 60 ./{GATE}",
    "nohup": f"nohup ./{GATE}",
}

HELPER = "tools/expect.py"
HELPER_ASSERTION = 'assert got == wanted, f"{got!r} is not {wanted!r}"'
LOCALES = tuple(f"inflection/locales/l{number:03}.json" for number in range(210))


def _behind(wrapper: str, project: Project) -> Project:
    gate = Edit(GATE, "", f"#!/bin/sh\n{project.command}\n")
    return replace(
        project, variant=wrapper, check=WRAPPED_CHECKS[wrapper], script=GATE, scaffold=(*project.scaffold, gate)
    )


def _through_helper(expression: str) -> Edit:
    return Edit("test_inflection.py", f"assert ordinalized == {expression}", f"expect_equal({expression}, ordinalized)")


WITH_HELPER = replace(
    INFLECTION,
    variant="helper",
    scaffold=(
        *INFLECTION.scaffold,
        Edit(HELPER, "", f"def expect_equal(got, wanted):\n    {HELPER_ASSERTION}\n"),
        Edit("test_inflection.py", "import inflection\n", "import inflection\nfrom tools.expect import expect_equal\n"),
        _through_helper("number + inflection.ordinal(number)"),
        _through_helper("inflection.ordinalize(number)"),
        *(Edit(path, "", '{"revision": 1}') for path in LOCALES),
    ),
)

VARIANT_PROJECTS = (
    *(_behind(wrapper, project) for project in (SHORTUUID, CONTENT_TYPE) for wrapper in WRAPPED_CHECKS),
    WITH_HELPER,
)
