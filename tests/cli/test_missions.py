"""Mission files as people write them, and what the commands print."""

import json
from pathlib import Path

import jsonschema
import pytest
import tomlkit
import yaml

import keryx.cli
from keryx.cli.task_file import combine, task_file_schema
from keryx.core.errors import InvalidInput

DIAMOND = """\
goal: A diamond
runner: shell
tasks:
  - id: top
    goal: touch top
    checks: test -f top
  - id: no
    needs: top
    goal: touch no
    checks: [test -f no]
  - id: 1.10
    needs: [top]
    goal: touch ten
    checks: {kind: file, path: ten}
  - id: bottom
    needs: [no, 1.10]
    goal: ls top no ten > bottom
    checks: test -s bottom
checks: test -s bottom
"""
AS_DATA = yaml.load(DIAMOND, yaml.BaseLoader)
SAVED = {
    "m.yaml": DIAMOND,
    "windows.yml": "\ufeff" + DIAMOND.replace("\n", "\r\n"),
    "m.json": json.dumps({"$schema": "task.schema.json", **AS_DATA}, indent="\t"),
    "m.toml": tomlkit.dumps(AS_DATA),
}
TEMPLATES = sorted((Path(keryx.cli.__file__).parent / "templates").iterdir())


def read(folder, name, text):
    (folder / name).write_bytes(text.encode())
    return combine(folder / name, {})


@pytest.mark.parametrize("name", SAVED)
def test_a_file_means_the_same_however_it_is_saved(tmp_path, name):
    spec = read(tmp_path, name, SAVED[name])
    assert spec == read(tmp_path, "clean.yaml", DIAMOND) and spec.tasks[3].needs == ("no", "1.10")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("needs: top", "needs: bottom", "line 8: `tasks.1.needs`: a cycle, in which `no` needs `bottom` needs `no`"),
        ("[no, 1.10]", "[no, tpo]", "line 16: `tasks.3.needs`: there is no step `tpo`; did you mean `top`?"),
        ("id: 1.10", "id: no", "line 11: `tasks.2.id`: an earlier step"),
        ("needs: top", "need: top", "line 8: unknown key `tasks.1.need`; did you mean `needs`?"),
        ("    goal: touch no\n", "", "line 7: `tasks.1`: a step of the kind `task` needs `goal`"),
        ("needs: top", "kind: approval", "line 7: `tasks.1`: a step of the kind `approval` takes no `checks`"),
        ("    goal: touch no", "\tgoal: touch no", "line 9: a tab"),
        ("needs: top", "goal: twice", "line 9: the key `goal` is given twice"),
        ("id: no", "id: two words", "line 7: `tasks.1.id`"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, old, new, cause):
    with pytest.raises(InvalidInput) as error:
        read(tmp_path, "m.yaml", DIAMOND.replace(old, new))
    assert f"m.yaml: {cause}" in str(error.value)


@pytest.mark.parametrize("name", ["m.json", "m.toml"])
def test_json_and_toml_get_lines_too(tmp_path, name):
    text = SAVED[name].replace('"needs": "top"', '"needs": "tpo"').replace('needs = "top"', 'needs = "tpo"')
    line = next(number for number, each in enumerate(text.splitlines(), 1) if "tpo" in each)
    with pytest.raises(InvalidInput, match=f"line {line}: `tasks.1.needs`"):
        read(tmp_path, name, text)


def test_a_dry_run_shows_the_plan_and_its_risks_and_runs_nothing(desk, tmp_path):
    more = "  - {id: notes, goal: x}\n  - {id: ship, needs: bottom, action: shop.deploy, parameters: {version: 1.10}}\n"
    (tmp_path / "m.yaml").write_text(DIAMOND.replace("\nchecks: test -s bottom\n", f"\n{more}budget: {{minutes: 5}}\n"))
    run = ("run", "--file", tmp_path / "m.yaml", "--dry-run", "--no-workspace")
    preview = desk.hub.json(*run, env={"KERYX_TOKEN": desk.agent})
    waves = {each["id"]: each["wave"] for each in preview["steps"]}
    assert waves == {"top": 1, "notes": 1, "no": 2, "1.10": 2, "bottom": 3, "ship": 4}
    risks = [(each["kind"], each["step"]) for each in preview["risks"] if each["kind"] != "unsandboxed"]
    assert risks == [("no_check", "notes"), ("no_compensation", "ship"), ("no_check", None)]
    assert all(words in desk.hub.keryx(*run).stdout for words in ("a person must approve", "5 min", "on this hub"))
    assert desk.hub.request("GET", "/v1/events", token=desk.agent)[1]["events"][-1]["kind"] == "token.created"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("  - {id: x, goal: x, runner: ghost}", "line 19: `tasks.4.runner`: there is no runner `ghost`"),
        ("  - {id: x, kind: review, needs: top, runner: shell}", "line 19: `tasks.4.runner`: `shell` does the work"),
        ("  - {id: x, action: shop.deploy}", "line 19: `tasks.4.action`: `parameters`: 'version' is a required"),
    ],
)
def test_what_only_the_hub_knows_is_named_with_its_line_too(desk, tmp_path, line, cause):
    (tmp_path / "m.yaml").write_text(DIAMOND.replace("\nchecks: test -s bottom\n", f"\n{line}\n"))
    done = desk.hub.keryx("run", "--file", "m.yaml", cwd=tmp_path)
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


def test_a_mission_is_drawn_as_a_tree_and_its_timeline_replays(hub, tmp_path):
    (tmp_path / "m.yaml").write_text(DIAMOND)
    done = hub.keryx("run", "--file", "m.yaml", cwd=tmp_path)
    assert done.returncode == 0 and "bottom: verified" in done.stderr
    tree = [
        "top  touch top",
        "├─ no  touch no",
        "└─ 1.10  touch ten",
        "   bottom  ls top no ten > bottom (also needs no)",
    ]
    assert done.stdout.splitlines()[2:6] == [f"  verified  {line}" for line in tree]
    lines = [line[17:] for line in hub.keryx("task", done.stdout.split()[2][:-1], "--timeline").stdout.splitlines()]
    assert lines[:4] == ["submitted by local", "started, with 4 steps", "top: attempt 1", "top: verified"]
    assert lines[-3:] == ["bottom: verified", "no step is left to run", "verified"]


@pytest.mark.needs("hermes")
@pytest.mark.parametrize("template", TEMPLATES, ids=lambda each: each.stem)
def test_every_template_fits_the_schema_and_can_be_run(hub, template):
    jsonschema.validate(yaml.safe_load(template.read_text()), task_file_schema())
    shop = {name: {"command": ["true"]} for name in ("deploy", "rollback")}
    hub.configure(runners={"reviewer": {"kind": "hermes"}}, actions={"shop": shop})
    status, preview = hub.request("POST", "/v1/previews", combine(template, {}).model_dump(mode="json"))
    assert status == 200 and [each for each in preview["risks"] if each["kind"] != "unsandboxed"] == []


def test_the_schema_refuses_what_keryx_refuses():
    jsonschema.validate(AS_DATA, task_file_schema())
    for wrong in ({"goal": "x", "check": "y"}, {"goal": "x", "tasks": [{"goal": "no id"}]}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(wrong, task_file_schema())
