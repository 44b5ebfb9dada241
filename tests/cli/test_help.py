import re

from keryx.cli.main import build_app


def listed(done):
    return set(re.findall(r"(?m)^│ ([a-z][\w-]*) ", done.stdout))


def test_the_help_lists_the_everyday_commands_and_the_way_to_all_of_them(machine):
    brief, whole = machine.keryx("--help"), machine.keryx("help")
    assert {"run", "apply"} < listed(brief) and len(listed(brief)) == 13 and "keryx help" in brief.stdout
    assert listed(whole) == {name for name in build_app() if not name.startswith("-")}
    assert machine.keryx().stdout == brief.stdout
    assert machine.keryx("help", "token", "create").stdout == machine.keryx("token", "create", "--help").stdout


def test_a_goal_without_quotes_is_refused_with_the_cure(machine):
    done = machine.keryx("run", "fix", "the", "bug")
    assert done.returncode == 2 and "too many arguments: the bug. Put quotes" in done.stderr
