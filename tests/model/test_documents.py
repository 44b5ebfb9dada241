import pytest

from keryx.model.config import Config
from keryx.model.documents import parse_document, validate
from keryx.model.errors import InvalidInput
from keryx.model.task import TaskSpec

CLEAN = TaskSpec(goal="no", checks=["true"], max_attempts=2, in_place=True)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.yaml", "goal: no\nchecks: true\nmax_attempts: 2\nin_place: yes\nsetup:\n"),
        ("t.yml", "\ufeff---\r\ngoal: 'no'\r\nchecks:\r\n  - run: 'true'\r\nmax_attempts: 2\r\nin_place: true"),
        ("t.TOML", '\ufeffgoal = "no"\r\nchecks = ["true"]\r\nmax_attempts = 2\r\nin_place = true\r\n'),
        ("t.json", '\ufeff{"goal": "no",\r\n\t"checks": "true", "max_attempts": "2", "in_place": true}'),
    ],
)
def test_task_files_as_people_save_them_mean_the_same(name, text):
    assert validate(TaskSpec, parse_document(text.encode(), name)) == CLEAN


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.yaml", b"goal: a\nchecks:\n\t- b\n", "line 3"),
        ("t.yaml", b"goal: a\nchecks: b\nchecks: c\n", "`checks` is given twice"),
        ("t.json", b'{"goal": "a", "goal": "b"}', "given twice"),
        ("t.yaml", b"goal: caf\xe9", "not UTF-8"),
        ("t.yaml", b"- a", "keys and values"),
        ("t.json", b"[" * 100_000, "nested too deeply"),
        ("t.toml", b"#" * (3 << 20), "limit of 2 MiB"),
        ("t.yaml", b"goal: a\ncheks: b", "unknown key `cheks`; did you mean `checks`"),
        ("t.yaml", b"goal: a\nchecks: [{run: b, hiden: true}]", "`checks.0.hiden`; did you mean `hidden`"),
        ("t.yaml", b"goal: a\nchecks: [{kind: file, path: ../x}]", "inside the workspace"),
        ("t.yaml", b"goal: a\nchecks: [' ']", "must not be blank"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_one_line_with_the_cause(name, content, cause):
    with pytest.raises(InvalidInput) as raised:
        validate(TaskSpec, parse_document(content, name))
    assert cause in str(raised.value) and "\n" not in str(raised.value)


def test_a_misspelt_runner_key_is_named_with_its_place():
    with pytest.raises(InvalidInput, match=r"`runners\.mine\.args`; did you mean `argv`"):
        validate(Config, {"runners": {"mine": {"kind": "command", "args": ["x"]}}})
