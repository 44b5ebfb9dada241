import pytest

from keryx.app.config import Config
from keryx.core.documents import parse_document, parse_record, validate
from keryx.core.errors import InvalidInput
from keryx.tasks.spec import TaskSpec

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


NBSP = "\u00a0"


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("t.yaml", f"goal: a\nchecks:\n{NBSP}{NBSP}- b\n", "line 3: column 1 has a no-break space"),
        ("t.yaml", f"goal: a\nchecks:\n  {NBSP}- b\n", "line 3: column 3 has a no-break space"),
        ("t.yaml", f"goal: a\nchecks:\n  -{NBSP}b\n", "line 3: column 4 has a no-break space"),
        ("t.yaml", f"goal: a\nchecks:\n  - b\n  -{NBSP}c\n", "line 4: column 4 has a no-break space"),
        ("t.yaml", f"goal: a\nchecks:{NBSP}b\nsetup: c\n", "line 2: column 8 has a no-break space"),
        ("t.yaml", f"goal:{NBSP}a\nchecks: b\n", "line 1: column 6 has a no-break space"),
        ("t.yaml", f"goal: a\nchecks: b{NBSP}\n", "line 2: column 10 has a no-break space"),
        ("t.toml", f'goal = "a"\r\nchecks ={NBSP}"b"', "line 2: column 9 has a no-break space"),
        ("t.json", f'{{\n{NBSP}"goal": "a"}}', "line 2: column 1 has a no-break space"),
        ("t.json", '{"goal":\u200b"a"}', "line 1: column 9 has a zero width space (U+200B); delete it"),
        ("t.toml", "goal = \u201ca\u201d", "line 1: column 8 has a left double quotation mark"),
        ("t.yaml", "```yaml\ngoal: a\n```\n", "line 1: a Markdown code fence"),
        ("t.yaml", "\n~~~\ngoal: a\n~~~\n", "line 2: a Markdown code fence"),
        ("t.yaml", "goal: a\n```\n", "line 2: a Markdown code fence"),
        ("t.toml", '```toml\ngoal = "a"\n```', "line 1: a Markdown code fence"),
        ("t.json", '{"goal": "a"}\n```', "line 2: a Markdown code fence"),
        ("t.json", '{\n"goal": "a",\n\n}', "line 2: a trailing comma"),
        ("t.json", '{"goal": "a",\n"checks": ["b",\n]}', "line 2: a trailing comma"),
        ("t.toml", 'goal = "a"\nbudget = { usd = 1, }', "line 2: a trailing comma"),
        ("t.toml", 'goal = "a",\r\nchecks = "b"', "line 1: a trailing comma"),
        ("t.yaml", 'checks: b\ngoal: "a",\n', "line 2: a trailing comma"),
        ("t.yaml", "goal: a\nmax_attempts: 2,\n", "line 2: `max_attempts` must be a whole number"),
        ("t.json", '{\n// why\n"goal": "a"}', "line 2: JSON has no comments"),
        ("t.json", '{"goal": "a\u201d,\n"checks": "b"}', "line 1: a string is not closed"),
        ("t.toml", 'goal = "a\nchecks = "b"', "line 1: a string is not closed"),
        ("t.toml", 'goal = "C:\\work"', "line 1: a backslash"),
        ("t.yaml", "checks: b\ngoal: Fix: it\n", "line 2: a stray `: `"),
        ("t.yaml", "goal: a\nchecks: b\x1b\n", "line 2: not YAML: the control character U+001B"),
        ("t.toml", 'goal = "a"\nchecks = [', "line 2: "),
        ("t.toml", 'goal = "a"\nchecks = [' + '"b",' * 500 + "]", "line 2: `checks` has too many items: 500, and the"),
    ],
)
def test_a_pasted_or_mistyped_file_is_refused_with_the_line_and_the_cause(name, text, said):
    with pytest.raises(InvalidInput) as raised:
        parse_record(TaskSpec, text.encode(), name)
    assert str(raised.value).startswith(f"{name}: {said}")


@pytest.mark.parametrize(
    "form", ["goal: 10{0}km", "goal: '{0}a:{0}'", "goal: |\n  ```\n  {0}a,\n  ```", "#{0}\ngoal: a"]
)
def test_a_no_break_space_or_a_fence_within_text_is_text(form):
    assert parse_record(TaskSpec, form.format(NBSP).encode(), "t.yaml").goal.count(NBSP) == form.partition("goal")[
        2
    ].count("{0}")


def test_a_misspelt_runner_key_is_named_with_its_place():
    with pytest.raises(InvalidInput, match=r"`runners\.mine\.args`; did you mean `argv`"):
        validate(Config, {"runners": {"mine": {"kind": "command", "args": ["x"]}}})
