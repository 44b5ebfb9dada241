"""A changed copy of a record is checked like a new one: by validation, and by mypy."""

import subprocess
import sys

import pytest

from keryx.core.cost import Usage
from keryx.core.errors import InvalidInput
from keryx.tasks.records import Hold
from tests.support import ROOT


@pytest.mark.parametrize("fields", [{"input_tokens": -1}, {"input_tokens": "many"}, {"tokens": 1}])
def test_a_bad_value_or_an_unknown_field_is_refused_by_name(fields):
    with pytest.raises(InvalidInput, match=f"`{next(iter(fields))}`"):
        Usage().changed(**fields)


def test_the_original_stays_and_only_given_fields_count_as_set():
    usage = Usage(model="m")
    assert usage.changed(input_tokens=2).model_dump(exclude_unset=True) == {"model": "m", "input_tokens": 2}
    assert usage.input_tokens == 0


def test_a_long_text_is_cut_once_however_often_it_is_stored():
    hold = Hold(reason="paused", message="").changed(message="x" * 10_000)
    assert "6,000 characters left out" in Hold.model_validate_json(hold.model_dump_json()).message


@pytest.mark.slow
def test_mypy_checks_the_names_and_types_of_changed_fields(tmp_path):
    calls = ["input_tokens=1", "input_tokens='1'", "tokens=1", "**{'input_tokens': 1}"]
    lines = ["from keryx.core.cost import Usage", *(f"Usage().changed({each})" for each in calls)]
    (file := tmp_path / "use.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", "--cache-dir", tmp_path / "cache", file]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert [line.split(":")[1] for line in output.splitlines() if ": error:" in line] == ["3", "4", "5"]
