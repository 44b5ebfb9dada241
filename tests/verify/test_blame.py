"""Failures that the sandbox causes are not the work's, and failures of the work stay the work's."""

import socket

import pytest

from tests.support.judging import decisive, finding, judge
from tests.support.machine import BUGGY, CALC, FIXED, git, repository, write_files

pytestmark = [pytest.mark.slow, pytest.mark.needs("sandbox")]

OWNERS = {"is_the_owners": True}
IDLE = {"calc.py": f"{BUGGY}\n"}


def needing(statement):
    """A project whose failing test first runs this, and hides any error."""
    test = f"import os, socket, calc\ndef has():\n    try:\n        return {statement}\n    except OSError:\n        pass\n"
    return CALC | {"tests/test_needs.py": f"{test}def test_needs():\n    assert has()\n"}


def cause_of(judgement):
    assert decisive(judgement) == ("unproven", "broken_environment")
    found = finding(judgement, "broken_environment")
    assert not found.correctable
    return found.message


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


def test_a_server_that_the_user_has_is_named_whatever_the_error_says(tmp_path, port):
    before = needing(f"socket.create_connection(('localhost', {port}))")
    assert f"port = {port}" in cause_of(judge(tmp_path, before, {"calc.py": FIXED}, "pytest"))


def test_a_passing_test_that_probes_a_port_does_not_excuse_another_failure(tmp_path, port):
    before = needing(f"socket.socket().connect_ex(('127.0.0.1', {port}))")
    assert decisive(judge(tmp_path, before, IDLE, "pytest")) == ("refuted", "tests_failing")


def test_a_variable_of_the_users_shell_is_named_once_it_is_seen_to_matter(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_REGION", "north")
    monkeypatch.setenv("SHOP_COLOUR", "blue")
    before = needing("os.getenv('SHOP_COLOUR', 'any') and os.getenv('SHOP_REGION')")
    cause = cause_of(judge(tmp_path, before, {"calc.py": FIXED}, "pytest", case=OWNERS))
    assert "$SHOP_REGION" in cause and "COLOUR" not in cause and "north" not in cause


def test_a_variable_that_makes_no_difference_excuses_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_COLOUR", "blue")
    before = needing("os.getenv('SHOP_COLOUR', 'any')")
    assert decisive(judge(tmp_path, before, IDLE, "pytest", case=OWNERS)) == ("refuted", "tests_failing")


def test_working_round_a_withheld_variable_is_no_proof(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_REGION", "north")
    before = needing("calc.region()") | {
        "calc.py": f"{FIXED}import os\ndef region(): return os.getenv('SHOP_REGION')\n"
    }
    change = {"calc.py": before["calc.py"].replace("REGION'", "REGION', 'x'")}
    assert "only in the sandbox" in cause_of(judge(tmp_path, before, change, "pytest", case=OWNERS))


def test_a_file_beside_the_workspace_is_named_but_never_shown_to_anothers_check(tmp_path):
    data = write_files(tmp_path / "data", {"rates.csv": "1"}) / "rates.csv"
    before = CALC | {"tests/test_rates.py": f"import os\ndef test_rates(): assert os.path.exists('{data}')\n"}
    assert str(data) in cause_of(judge(tmp_path, before, {"calc.py": FIXED}, "pytest -vv", case=OWNERS))
    assert "broken_environment" not in decisive(judge(tmp_path, before, {"calc.py": FIXED}, "pytest -vv"))


def test_a_runner_that_fails_before_it_reads_any_code_is_not_held_against_the_work(tmp_path):
    before = CALC | {"pytest.ini": "[pytest]\naddopts = --option-of-a-missing-plugin\n"}
    assert "before it reads" in cause_of(judge(tmp_path, before, {"calc.py": FIXED}, "pytest"))


def test_a_tool_that_wants_the_network_is_told_by_its_packets(tmp_path):
    fetch = "python -c \"import socket; exit(socket.socket().connect_ex(('192.0.2.1', 80)) != 0)\""
    judgement = judge(tmp_path, CALC, {"calc.py": FIXED}, f"{fetch} && pytest")
    assert "tries to reach the network" in cause_of(judgement)


@pytest.mark.parametrize(
    ("before", "check"),
    [({"conftest.py": "from calc import missing\n"}, "pytest"), ({}, "pytest tests/test_new.py")],
    ids=["the code does not load", "the test is not written"],
)
def test_a_failure_before_the_first_test_is_the_works_if_it_lies_in_the_project(tmp_path, before, check):
    judgement = judge(tmp_path, CALC | before, IDLE, check)
    assert "broken_environment" not in decisive(judgement) and judgement.findings[0].correctable


def test_tests_that_need_the_history_are_excused_where_it_had_to_be_left_out(tmp_path):
    before = needing("os.system('git describe --tags') == 0") | {"calc.py": FIXED}
    project = repository(tmp_path / "project", before | {".env": "KEY=1"})
    git(project, "rm", "-q", "--cached", ".env")
    git(repository(project, {".gitignore": ".env"}), "tag", "1.0")
    assert "consults git" in cause_of(judge(tmp_path, {}, {"calc.py": f"{FIXED}\n"}, "pytest"))


def test_checks_have_a_shell_and_no_setting_about_colours_which_only_their_output_loses(tmp_path):
    check = r"""test -x "$SHELL" -a -z "$NO_COLOR" && printf '\033[31mred\033[0m'; false"""
    assert finding(judge(tmp_path, {}, {"a": ""}, check), "check_failed").detail == "red"


def test_a_test_that_passes_once_it_runs_alone_is_not_put_down_to_a_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_COLOUR", "blue")
    source = "import os\nos.getenv('SHOP_COLOUR')\ndef add(x, to=[]):\n    to.append(x)\n    return to\n"
    tests = "from cart import add\ndef test_a(): assert add(1) == [1]\ndef test_b(): assert add(2) == [2]\n"
    fix = {"cart.py": source.replace("[]):", "None):\n    to = to or []")}
    assert decisive(judge(tmp_path, {"cart.py": source, "test_cart.py": tests}, fix, "pytest", case=OWNERS)) == (
        "verified",
    )


@pytest.mark.parametrize("named", ["{0}/db", "{0}"])
def test_the_users_socket_is_never_lent_to_find_a_cause(tmp_path, monkeypatch, named):
    monkeypatch.chdir(folder := write_files(tmp_path / "run", {"pid": ""}))
    call = "import os, socket; os.chdir('../run'); socket.socket(socket.AF_UNIX).connect('db')"
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("db")
        server.listen()
        judge(tmp_path, {}, {"a": ""}, f'echo {named.format(folder)}; python -c "{call}"', case=OWNERS)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
