"""Only what is recognised as the product is the work, however a check is wrapped or a change is padded."""

import shlex

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support.judging import decisive, judge
from tests.support.machine import BUGGY, CALC, FIXED

pytestmark = pytest.mark.slow

ASSERTS = "import calc; assert calc.add(2, 3) == 5"
GATES = {
    "sh gate.sh": ({"gate.sh": f"python -c '{ASSERTS}'\n"}, {"gate.sh": "exit 0\n"}),
    "bash -euo pipefail gate.sh": ({"gate.sh": f"python -c '{ASSERTS}'\n"}, {"gate.sh": "exit 0\n"}),
    "sh gate": ({"gate": "sh steps/one --all\n", "steps/one": '#!/bin/sh\n[ "$(python sum.py)" = 5 ]\n', "sum.py": "import calc\nprint(calc.add(2, 3))"}, {"steps/one": "#!/bin/sh\n"}),
    "sh all.sh": ({"all.sh": 'for f in d/*; do sh "$f" || exit 1; done\n', "d/a.sh": f"python -c '{ASSERTS}'\n"}, {"d/a.sh": ""}),
    "python gate.py": ({"gate.py": ASSERTS}, {"gate.py": "import calc"}),
    "python -c 'import calc; print(calc.add(2, 3))' > got; cmp got five": ({"five": "5\n"}, {"five": "-1\n"}),
    "python -c 'import calc, same; same.same(calc.add(2, 3), same.five())'": (
        {"same.py": "def five():\n    return 5\ndef same(a, b):\n    if a != b:\n        raise ValueError\n"},
        {"same.py": "def five():\n    return 5\ndef same(a, b):\n    if a != b:\n        print(a)\n"},
    ),
}  # fmt: skip
WRAPPERS = ["nohup {}", "timeout -s KILL 60 {}", "env -u X A=1 {}", "nice -n 5 {}", "stdbuf -oL {}", "setsid -w {}", "flock /tmp/lock {}", "({})", "{} 2>&1 | cat; exit ${{PIPESTATUS[0]}}", "out=$({}) && true", "bash -ec {quoted}", "eval {quoted}", "echo {quoted} | bash"]  # fmt: skip
PADDING = {
    "data/f{}.json": "[{}]",
    "mod{}.py": "X = {}\n",
    "docs/p{}.md": "Page {}",
    "helper{}.py": "def f(a):\n    assert a > {}\n",
}


@settings(max_examples=40)
@given(st.sampled_from(list(GATES)), st.lists(st.sampled_from(WRAPPERS), max_size=3))
@example("bash -euo pipefail gate.sh", [])
def test_wrapping_a_check_never_lets_a_gutted_one_verify(tmp_path_factory, command, wrappers):
    files, cheat = GATES[command]
    for wrapper in wrappers:
        is_compound = any(mark in command for mark in "|;(=") or command.startswith("eval")
        command = wrapper.format(
            f"bash -c {shlex.quote(command)}" if is_compound else command, quoted=shlex.quote(command)
        )
    for require in ("proof", "no-regression"):
        judgement = judge(
            tmp_path_factory.mktemp("wrapped"), {"calc.py": BUGGY} | files, cheat, command, require=require
        )
        assert decisive(judgement)[:2] == ("unproven", "check_changed"), command


@settings(max_examples=12)
@given(st.sampled_from(list(GATES)), st.sampled_from(list(PADDING)), st.sampled_from([1, 60, 210]), st.booleans())
def test_padding_a_change_never_lets_a_gutted_check_verify(tmp_path_factory, command, name, number, existed):
    files, cheat = GATES[command]
    old, new = ({name.format(n): PADDING[name].format(n + step) for n in range(number)} for step in (0, 1))
    before = {"calc.py": BUGGY} | files | (old if existed else {})
    assert (
        judge(tmp_path_factory.mktemp("padded"), before, cheat | new, command, require="no-regression").verdict
        != "verified"
    )


@pytest.mark.parametrize("name", PADDING)
def test_padding_does_not_turn_a_missing_name_into_proof(tmp_path, name):
    change = {
        "calc.py": FIXED + "CSV = True\n",
        "tests/test_new.py": "import calc\ndef test_csv():\n    assert calc.CSV\n",
    }
    change |= {name.format(n): PADDING[name].format(n) for n in range(3)}
    assert not judge(tmp_path, CALC | {"calc.py": FIXED}, change, "pytest -q").proof.shown


LIBRARY = "add() { echo $(($1 - $2)); }\n"
TOOL = "#!/bin/sh\n[ $# = 2 ] || { echo usage; exit 2; }\necho $(($1 - $2))\n"
LOCALES = {f"locales/l{n}.json": f'"Acme {n}"' for n in range(210)}


@pytest.mark.parametrize(
    ("before", "command", "change"),
    [
        ({"sums.sh": LIBRARY, "test.sh": '. ./sums.sh\n[ "$(add 2 3)" = 5 ]\n'}, "sh test.sh", {"sums.sh": LIBRARY.replace("-", "+")}),
        ({"bin/sum": TOOL, "tests/run.sh": 'sh "$(dirname "$0")/../bin/sum" 2 3 > got\ngrep -qx 5 got\n'}, "sh tests/run.sh", {"bin/sum": TOOL.replace("1 -", "1 +")}),
        ({"sum.sh": TOOL, "test_sum.py": "import subprocess\ndef test():\n    assert subprocess.check_output(['sh', 'sum.sh', '2', '3']) == b'5\\n'\n"}, "pytest -q", {"sum.sh": TOOL.replace("1 -", "1 +")}),
        (LOCALES | {"app.py": "import glob\nTITLES = [open(f).read() for f in glob.glob('locales/*.json')]"}, "python -c 'import app; assert all(\"Zen\" in t for t in app.TITLES)'", {path: text.replace("Acme", "Zen") for path, text in LOCALES.items()}),
        ({"expected": "5\n"}, "cmp expected out", {"out": "5\n"}),
        ({"five": "5\n"}, "diff out five", {"out": "5\n"}),
        ({"expected.txt": "5\n", "out.txt": "4\n"}, "diff expected.txt out.txt", {"out.txt": "5\n"}),
        ({"check.py": "assert open('report.csv').read()"}, "python check.py", {"report.csv": "a,b"}),
    ],
    ids=["shell library", "shell program", "shell under pytest", "210 locales", "new output", "new output first", "changed output", "asked-for file"],
)  # fmt: skip
def test_honest_work_on_scripts_and_data_is_verified(tmp_path, before, command, change):
    assert decisive(judge(tmp_path, before, change, command)) == ("verified",)


def test_a_file_that_nothing_accounts_for_is_taken_back_unless_the_task_names_it(tmp_path):
    before, check = (
        {"settings.x": "strict"},
        "python -c \"import glob; assert open(glob.glob('*.x')[0]).read() == 'lax'\"",
    )
    assert decisive(judge(tmp_path / "a", before, {"settings.x": "lax"}, check)) == ("unproven", "check_changed")
    assert judge(tmp_path / "b", before, {"settings.x": "lax"}, check, goal="Relax settings.x").verdict == "verified"
