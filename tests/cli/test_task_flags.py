from typing import Literal

import pytest
from cyclopts import App, CycloptsError

from keryx.cli.task_flags import fields_from, with_flags_of
from keryx.core.records import Lines
from keryx.tasks.spec import INHERITED_FIELDS, StepSpec, TaskSpec


class Extended(TaskSpec):
    effort: Literal["low", "high"] | None = None
    """How hard to think."""
    idle_seconds: int = 30
    hints: Lines = ()
    """Advice for the agent."""
    chatty: bool = True


@with_flags_of(Extended, without=["recall"])
def command(goal: str, /, *, workspace: str = "own", **flags):
    return fields_from(flags)


app = App(default_command=command, result_action="return_value", exit_on_error=False, print_error=False)


def test_a_new_field_gets_a_flag_with_its_type_and_its_docstring():
    words = ["go", "--effort", "high", "--idle", "5", "--hint", "-a", "--hint", "[1]", "--chatty=false"]
    assert app(words) == {"effort": "high", "idle_seconds": 5, "hints": ["-a", "[1]"], "chatty": False}
    helps = {each.name: each.parameter.help for each in app.assemble_argument_collection()}
    assert helps["--effort"] == "How hard to think." and helps["--hint"] == "Advice for the agent. Can be repeated."
    assert "The default is 30." in helps["--idle"]


def test_only_the_flags_that_were_given_become_fields_and_nested_ones_keep_their_place():
    assert app(["go", "--workspace", "there"]) == {}
    fields = app(["go", "--budget-usd", "0", "--budget-tokens", "9", "--context", "a.md", "--check", "true"])
    assert fields == {"budget": {"usd": 0, "tokens": 9}, "context": ["a.md"], "checks": ["true"]}
    assert TaskSpec(goal="go", **fields).context[0].path == "a.md"


@pytest.mark.parametrize("words", ["--effort medium", "--idle soon", "--recall", "--task a", "--env A=b", "--hints a"])
def test_a_wrong_value_or_a_field_without_a_flag_is_refused(words):
    with pytest.raises(CycloptsError):
        app(["go", *words.split()])


def test_every_field_that_a_step_inherits_can_be_left_unset():
    assert {"runner", "never_ask"} < INHERITED_FIELDS
    assert {StepSpec.model_fields[name].default for name in INHERITED_FIELDS} == {None}
