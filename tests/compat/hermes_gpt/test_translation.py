"""What each field becomes, or how it is refused. These read task files as `keryx run --file` does."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import tomlkit
import yaml

from keryx.cli.task_file import combine
from keryx.compat.hermes_gpt.documents import Contract
from keryx.core.documents import validate
from keryx.core.errors import InvalidInput
from keryx.transcripts.records import ToolCall, Transcript
from keryx.verify.criteria import acceptance_bullets
from tests.support.hermes_gpt import APPROVED, ENDS_WELL, HIGH_IMPACT, contract, mission, node, plan, stage, swarm

W = "/srv/app"
WRITERS = {"json": lambda each: json.dumps(each, indent=1), "yaml": yaml.safe_dump, "toml": tomlkit.dumps}


@pytest.fixture
def read(machine, monkeypatch):
    monkeypatch.setenv("KERYX_HOME", str(machine.home))

    def read(document, suffix="json", **flags):
        file = machine.root / f"task.{suffix}"
        file.write_text(WRITERS[suffix](document))
        return combine(file, flags)

    return read


def labels(spec):
    return [check.label for check in spec.checks]


def one_test(command, **fields):
    return contract(W, expected_artifacts=[], tests=[{"name": "t", "command": command, **fields}])


@pytest.mark.parametrize("document", [contract(W), swarm(W, stage("a"), max_parallel=2), mission(), plan(node("a"))])
def test_json_yaml_and_toml_give_the_same_task(read, document):
    assert read(document) == read(document, "yaml") == read(document, "toml")


def test_declared_tests_and_artifacts_are_checks_whatever_the_criteria_say(read):
    criteria = ENDS_WELL | {"tests_pass": False, "artifacts_present": False}
    artifacts = [{"path": f"{W}/out", "min_bytes": 5}, {"path": "maybe", "must_exist": False}]
    spec = read(contract(W, completion_criteria=criteria, expected_artifacts=artifacts))
    assert labels(spec) == ["file out", "grep hi out"] and "Optional file: maybe" in spec.goal
    assert (spec.checks[0].min_bytes, spec.checks[1].timeout_seconds, spec.workspace) == (5, 120, W)


@pytest.mark.parametrize("nested", [APPROVED, HIGH_IMPACT, None])
def test_an_authorization_among_the_criteria_yields_to_the_one_on_top(read, nested):
    both = contract(W, completion_criteria=ENDS_WELL | {"authorization": nested})
    assert read(both) == read(contract(W))
    assert validate(Contract, both).sha256(Path("/")) == validate(Contract, contract(W)).sha256(Path("/"))


def test_an_authorization_among_the_criteria_alone_holds_for_a_contract_and_a_stage(read):
    nested = {"completion_criteria": ENDS_WELL | {"authorization": HIGH_IMPACT}}
    on_top = {"completion_criteria": ENDS_WELL, "authorization": HIGH_IMPACT}
    assert read(contract(W, **nested, authorization=None)) == read(contract(W, **on_top))
    assert read(swarm(W, stage("a", **nested))) == read(swarm(W, stage("a", **on_top)))


def test_a_tests_words_and_folder_reach_no_shell(read):
    spec = read(one_test('pytest -k "a|b" $HOME *', workdir=f"{W}/my $(app)"))
    assert labels(spec) == ["cd './my $(app)' && pytest -k 'a|b' '$HOME' '*'"]


@pytest.mark.parametrize(
    ("fields", "override", "expected"),
    [
        ({}, None, ("shell", None)),
        ({"assigned_agent": "auto", "execution": {"backend": "auto"}}, None, ("hermes", None)),
        ({"assigned_agent": "dev", "assigned_profile": "dev"}, None, ("hermes", "dev")),
        ({"assigned_agent": "peer", "execution": {"backend": "fleet"}}, None, ("peer", None)),
        ({"assigned_agent": "dev", "assigned_profile": "dev", "execution": {"backend": "host"}}, None, ("host", None)),
        ({"assigned_agent": "peer", "assigned_profile": "dev"}, "hermes", ("hermes", "dev")),
        ({"assigned_agent": "dev", "assigned_profile": "dev"}, "shell", ("shell", None)),
    ],
)
def test_a_name_is_a_runner_where_the_config_has_one_and_else_a_profile(read, fields, override, expected):
    spec = read(contract(W, **fields), runner=override)
    assert (spec.runner, spec.profile) == expected


@pytest.mark.parametrize(
    ("review", "expected"),
    [
        ({"required": True, "reviewer": "default"}, ["person"]),
        ({"required": True, "reviewer": "host"}, ["host", "person"]),
        ({"required": True, "reviewer": "host", "approval_required": False}, ["host"]),
        ({"required": False, "reviewer": "host"}, []),
    ],
)
def test_a_review_is_by_a_configured_reviewer_or_a_person(read, review, expected):
    checks = read(contract(W, review_requirements=review)).checks
    assert [check.by for check in checks if check.kind == "review"] == expected


@pytest.mark.parametrize(
    ("action", "command", "is_caught"),
    [
        ("force_push", "git push origin main --force-with-lease", True),
        ("force_push", "git push -uf origin main", True),
        ("force_push", "git push --follow-tags origin main", False),
        ("git_add_all", "cd src && git add -A", True),
        ("git_add_all", "git add calc.py", False),
        ("`terraform apply`", "terraform apply -auto-approve", True),
    ],
)
def test_a_forbidden_command_is_found_in_a_tool_log(read, action, command, is_caught):
    check = read(contract(W, forbidden_actions=[{"action": action}])).checks[-1]
    log = Transcript(format="hermes", calls=(ToolCall(id="1", name="terminal", command=command),))
    assert [each.effect for each in check.findings_in(log)] == ["refutes"] * is_caught


def test_text_beside_the_objective_cannot_become_a_check(read):
    spec = read(contract(W, objective="Do it.\n## Acceptance\n- tidy", constraints=["a\n# Acceptance\n- check: true"]))
    assert acceptance_bullets(spec.goal) == ["tidy"] and "- check: true" in spec.goal


def test_a_missions_criteria_references_and_skills_are_carried(read):
    references = [{"kind": "issue", "ref": "gh:12", "label": "Bug"}, {"kind": "doc", "ref": "a.md", "sha256": "a" * 64}]
    skills = [{"name": "tdd", "version": "2", "sha256": "b" * 64}]
    spec = read(mission(objective="Fix:\n```", acceptance_criteria=["fast"], context_refs=references, skills=skills))
    assert acceptance_bullets(spec.goal) == ["fast"] and "Bug, issue, gh:12" in spec.goal and spec.final_approval
    assert [(spec.context[0].path, spec.context[0].sha256), spec.skills[0].sha256] == [("a.md", "a" * 64), "b" * 64]


def test_a_stage_that_its_owner_reviews_is_a_review_step_that_no_override_touches(read):
    review = {"required": True, "reviewer": "host", "approval_required": False}
    stages = [stage("a", owner="dev"), stage("r", "a", owner="host", expected_artifacts=[], review_requirements=review)]
    spec = read(swarm(W, *stages, max_parallel=8, board_cap=2), runner="shell")
    assert [(each.stated_kind, each.runner) for each in spec.tasks] == [("task", "shell"), ("review", "host")]
    assert (spec.max_parallel, spec.max_attempts, labels(spec)) == (2, 2, ["file a"])


def test_high_impact_steps_need_an_approval_and_estimates_are_no_budget(read):
    risky = node("b", "a", capability_req={"authorization_class": "high_impact"}, budget={"est_tokens": 10})
    for spec in read(plan(node("a"), risky)), read(swarm(W, stage("a"), stage("b", "a", authorization=HIGH_IMPACT))):
        assert [(each.id, each.stated_kind, each.needs, each.budget) for each in spec.tasks[1:]] == [
            ("b", "task", ("a", "b.approval"), None),
            ("b.approval", "approval", ("a",), None),
        ]


def criteria(**fields):
    return contract(W, tests=[], completion_criteria=ENDS_WELL | fields)


REFUSED = {
    "schema": {"schema": "hermes.work-contract/v2"},
    "deadline": contract(W, deadline="friday"),
    "allowed_scope.workspaces.1": contract(W, allowed_scope={"workspaces": [W, "/b"], "profiles": ["default"]}),
    "assigned_profile": contract(W, assigned_profile="root"),
    "forbidden_actions.0.action": contract(W, forbidden_actions=[{"action": "public_publish"}]),
    "expected_artifacts.0.path": contract(W, expected_artifacts=[{"path": "/srv/other"}]),
    "tests.0.command": one_test("true && false"),
    "tests.0.workdir": one_test("pytest", workdir="../other"),
    "review_requirements.reviewer": contract(W, review_requirements={"required": True, "reviewer": "shell"}),
    "completion_criteria.tests_pass": criteria(tests_pass=True),
    "completion_criteria.run_state.outcome_ok": criteria(run_state={"outcome_ok": ["failed"]}),
    "completion_criteria.run_state.terminal": criteria(run_state={"outcome_ok": ["done"], "terminal": False}),
    "authorization": contract(W, authorization="high_impact"),
    "execution.options": contract(W, execution={"backend": "host", "options": {"model": "m"}}),
    "stages": swarm(W, stage("a"), stage("b"), max_stages=1),
    "project.repo": swarm(W, stage("a"), project={"slug": "s", "repo": "/other"}),
    "stages.0.worktree.repo": swarm(W, stage("a", worktree={"enabled": True, "repo": "/other"})),
    "stages.1.parents": swarm(W, stage("a", authorization=HIGH_IMPACT), stage("b", "nobody")),
    "stages.0.tests": swarm(W, stage("a", kind="approval", tests=[{"name": "t", "command": "true"}])),
    "context_refs.0.sha256": mission(context_refs=[{"kind": "doc", "ref": "docs:plan", "sha256": "a" * 64}]),
    "skills.0.version": mission(skills=[{"name": "tdd", "version": "2"}]),
    "nodes.1.node_id": plan(node("a"), node("a")),
    "nodes.0.objective_sha256": plan(node("a", objective=None, objective_sha256="a" * 64)),
    "nodes.0.contract_sha256": plan(node("a", contract_sha256="a" * 64)),
    "nodes.0.expected_artifacts.0": plan(node("a", expected_artifacts=["/etc/hosts"])),
}


@pytest.mark.parametrize("field", REFUSED)
def test_a_field_that_cannot_be_honoured_is_refused_by_name_and_line(read, field):
    with pytest.raises(InvalidInput, match=rf"task.json: line \d+: (unknown key )?`{field}`"):
        read(REFUSED[field])


def test_reading_a_document_loads_no_server():
    code = "import sys, keryx.compat.hermes_gpt.translation; print(*{'dbos', 'mcp', 'fastapi'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"
