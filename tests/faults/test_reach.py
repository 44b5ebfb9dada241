"""Generated from the declarations: every route and tool, against tasks and actions that an agent must not get at.

A new route or tool is tried without being listed here, with each kind of id in each input that takes one.
"""

import itertools
import json
import re
from urllib.parse import urlencode

import pytest

from keryx.access.tokens import create_token
from keryx.extras.calls import TOOLS
from tests.faults.test_permissions import VALUES
from tests.support.gate import PROPOSE
from tests.support.machine import repository, until, write_files
from tests.support.mcp_wire import LATEST, TASKS, Wire
from tests.support.missions import step
from tests.support.operator import Operator

PRIVATE, HIDDEN = "private-sign", "hidden-sign"
GIVEN = VALUES | {"name": "out", "usd": 1, "goal": "true", "prompt": "true", "session_id": "none", "wait_seconds": 0}
GIVEN |= {"query": PRIVATE, "end": "x", "runner": "shell"}
_NOT_ABOUT_TASKS = {"events_stream", "health", "action_propose"}


class Sweep:
    """Calls everything that a token may call, with these objects' ids."""

    def __init__(self, hub, token, tasks, actions=()):
        self.hub, self.token = hub, token
        self.ids = {"task": [each["id"] for each in tasks], "action": [each["id"] for each in actions]}

    def variants(self, schema):
        """Each set of arguments, with whether it names one of the objects."""
        fields = schema.get("properties", {})
        usual = {name: GIVEN[name] for name in fields if name in GIVEN and name in (*schema.get("required", ()), "usd")}
        named = {name: ids for name, field in fields.items() if (ids := self.ids_for(name, field))}
        fixed = [name for name in named if name in schema.get("required", ())]
        choices = [{name: each} for name, field in fields.items() for each in field.get("enum", ())] or [{}]
        if not fixed:
            yield usual, False
        for name, choice in itertools.product(fixed or named, choices):
            yield from ((usual | choice | {name: each}, True) for each in named[name])

    def ids_for(self, name, field):
        if name in ("source", "entity", "start") and field.get("type") == "string" and "enum" not in field:
            return [f"task:{each}" for each in self.ids["task"]]
        kind = re.fullmatch(r"(?:\w+_)?(task|mission|job|action)_id", name)
        return kind and self.ids["action" if kind[1] == "action" else "task"]

    def routes(self, methods=("GET", "POST")):
        """The name, the arguments, whether they name an object, the status and the answer of each call."""
        for path, declared in self.hub.request("GET", "/openapi.json")[1]["paths"].items():
            for method, route in ((method.upper(), route) for method, route in declared.items()):
                if method in methods and route["operationId"] not in _NOT_ABOUT_TASKS:
                    for arguments, is_named in self.variants(_schema_of(route)):
                        yield route["operationId"], arguments, is_named, *self._request(method, path, dict(arguments))

    def tools(self):
        """Those that take an id, and those that sum up the project. Some refuse with an empty answer."""
        for tool in TOOLS:
            for arguments, is_named in self.variants(tool.input_schema):
                if is_named or (tool.toolset in ("status", "knowledge") and tool.permission == "read"):
                    answer = self.hub.request("POST", f"/v1/tools/{tool.name}", {"arguments": arguments}, self.token)
                    yield tool.name, arguments, False, *answer

    def over_mcp(self):
        wire = Wire(self.hub, self.token, LATEST, TASKS)
        yield "resources/list", {}, False, 200, wire.ask("resources/list")
        templates = [each["uriTemplate"] for each in wire.ask("resources/templates/list")["resourceTemplates"]]
        for task_id in self.ids["task"]:
            asked = [("resources/read", {"uri": each.format(task_id=task_id)}) for each in templates]
            for method, arguments in [*asked, ("tasks/get", {"taskId": task_id})]:
                answer = wire.ask(method, **arguments)
                yield method, arguments, True, 404 if "code" in answer else 200, answer

    def stream(self):
        wire = Wire(self.hub, self.token)
        wire.path = "/v1/events/stream?limit=500"
        with wire.open("GET") as response:
            yield "events_stream", {}, False, 200, next(response.iter_text())

    def reads(self):
        return [*self.routes(["GET"]), *self.over_mcp(), *self.stream(), *self.tools()]

    def _request(self, method, path, arguments):
        path = re.sub(r"\{(\w+)\}", lambda found: str(arguments.pop(found[1], "1")), path)
        if method == "GET":
            return self.hub.request(method, f"{path}?{urlencode(arguments)}", token=self.token)
        return self.hub.request(method, path, arguments, self.token)


def _schema_of(route):
    body = route.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
    parameters = route.get("parameters", [])
    return {
        "properties": body.get("properties", {}) | {each["name"]: each["schema"] for each in parameters},
        "required": [*body.get("required", ()), *(each["name"] for each in parameters if each.get("required"))],
    }


def showing(calls, sign):
    """The calls whose answer has it, other than as the echo of an argument."""
    return {name for name, arguments, _, _, answer in calls if sign in str(answer) and sign not in str(arguments)}


def submit(desk, folder, goal, token=None, **fields):
    body = {"goal": goal, "workspace": str(folder), "runner": "shell", "max_attempts": 1, "wait_seconds": 0, **fields}
    status, task = desk.hub.request("POST", "/v1/tasks", body, token or desk.first)
    assert status == 200, task
    return task


def allow(desk, *folders):
    desk.declare(settings={"workspaces": list(map(str, folders)), "knowledge": {"embeddings": False}})


@pytest.fixture
def agent(desk):
    return create_token(desk.hub.store, "reader", "agent", desk.project, level="read_only")


def test_an_agent_neither_sees_nor_changes_what_is_in_a_folder_that_it_is_refused(desk, agent, tmp_path, mark):
    hub, folder = desk.hub, repository(tmp_path / "code-private", {"diary": PRIVATE})
    allow(desk, folder)
    made = {"kind": "artifact", "name": "out", "path": "out"}
    done = desk.ended(submit(desk, folder, f"echo {PRIVATE} > out", checks=[made], idempotency_key="k"))
    asking = submit(desk, folder, f"{PROPOSE % 0}; sleep {mark} # {PRIVATE}")
    mission = desk.ended(submit(desk, folder, PRIVATE, tasks=[step("a", goal=f"echo {PRIVATE}", max_attempts=1)]))
    tasks = [done, hub.settled(asking), mission, {"id": mission["tasks"][0]["task_id"]}]
    actions = [*desk.waiting(), desk.propose({"version": PRIVATE}, desk.second, receipt=done["receipt"])]
    sweep, signs = Sweep(hub, agent, tasks, actions), [PRIVATE, str(folder), *(each["id"] for each in tasks + actions)]

    within_reach = sweep.reads()
    assert showing(within_reach, PRIVATE) >= {"task_list", "task_evidence", "task_artifact", "resources/read", "inbox"}
    assert showing(within_reach, done["id"]) >= {"events_stream", "journal_read", "knowledge_recall", "resources/list"}

    allow(desk, tmp_path / "code", tmp_path / "CODE-PRIVATE", folder / "below")
    before = [hub.get(each) for each in tasks], [desk.get(each) for each in actions]
    calls = [*sweep.reads(), *sweep.routes(["POST"])]
    for name, arguments, is_named, status, answer in calls:
        assert not is_named or status in (403, 404), (name, arguments, answer)  # for a 400, add to GIVEN
    assert {sign: names for sign in signs if (names := showing(calls, sign))} == {}
    for query in (f"search={PRIVATE}", "idempotency_key=k"):
        assert hub.request("GET", f"/v1/tasks?{query}", token=agent)[1]["tasks"] == []
    status, answer = hub.request("POST", "/v1/tasks", {"goal": "x", "runner": "shell", "idempotency_key": "k"}, agent)
    assert status == 409 and done["id"] not in str(answer)
    assert desk.submit(f"echo {PRIVATE}", recall=True)["pinned"] == []
    assert ([hub.get(each) for each in tasks], [desk.get(each) for each in actions]) == before

    for role in ("viewer", "approver"):
        assert hub.request("GET", f"/v1/tasks/{done['id']}", token=hub.token(role, role, desk.project))[0] == 200
    recalling = submit(desk, repository(tmp_path / "code", {}), PRIVATE, recall=True)
    assert done["id"] in str(recalling["pinned"]) and not showing(Sweep(hub, agent, [recalling]).reads(), done["id"])
    hub.post(asking, "cancel")


def test_an_agent_follows_its_own_action_whatever_receipt_it_was_handed(desk, tmp_path):
    allow(desk, folder := repository(tmp_path / "private", {"a": ""}))
    done = desk.ended(submit(desk, folder, "touch b", checks=["test -f b"]))
    allow(desk)
    action = desk.propose(receipt=done["receipt"])
    assert desk.send(action, "cancel", desk.agent)[1]["status"] == "cancelled"


def test_a_change_to_hermes_or_a_request_of_it_is_for_tokens_of_its_level(desk, model, tmp_path):
    op = Operator(desk, model, tmp_path)
    op.configure(policy="")
    change = {
        "id": op("owner_write_file", level="owner", path=tmp_path / "f", content=PRIVATE, dry_run=False)["action_id"]
    }
    job = {"id": op("web_search", level="read_only", query=PRIVATE)["job_id"]}

    def reached(token):
        paths = (f"/v1/actions/{change['id']}", f"/v1/tasks/{job['id']}")
        return [desk.hub.request("GET", path, token=token)[0] == 200 for path in paths]

    owner = create_token(desk.hub.store, "another", "agent", desk.project, level="owner")
    assert [reached(each) for each in (desk.agent, op.token("workspace"), owner)] == [
        [False, False],
        [False, True],
        [True, True],
    ]
    assert not showing(Sweep(desk.hub, desk.agent, [job], [change]).reads(), PRIVATE)
    op.configure(policy="", max_level="workspace")
    assert reached(owner) == [False, True]


HIDDEN_CHECKS = [
    {"run": f"sh {HIDDEN}.sh", "hidden": True, "files": {f"{HIDDEN}.sh": f"echo {HIDDEN} | tee out; false"}},
    {"kind": "file", "path": "a", "contains": HIDDEN, "hidden": True},
    {"kind": "artifact", "name": "out", "path": "out", "hidden": True},
]


def test_hidden_checks_are_for_people_and_for_whoever_supplied_them(desk, agent, tmp_path):
    hub, folder = desk.hub, repository(tmp_path / "code", {"a": ""})
    allow(desk, folder)
    task = desk.ended(submit(desk, folder, "echo x > a", desk.agent, checks=HIDDEN_CHECKS))
    steps = [step("b", checks=HIDDEN_CHECKS[:2], max_attempts=1)]
    mission = desk.ended(submit(desk, folder, "Go", desk.agent, tasks=steps, checks=HIDDEN_CHECKS[:1]))
    tasks = [task, mission, {"id": mission["tasks"][0]["task_id"]}]
    for token in (desk.agent, desk.first, hub.token("viewer", "viewer", desk.project)):
        seen = showing(Sweep(hub, token, tasks).routes(["GET"]), HIDDEN)
        assert seen >= {"task_get", "task_evidence", "task_events", "task_artifact"}
    assert hub.keryx("token", "revoke", "robot", "--project", desk.project).returncode == 0
    for token in (agent, hub.token("robot", "agent", desk.project)):
        calls = Sweep(hub, token, tasks).reads()
        assert showing(calls, "A hidden check found this.") and not showing(calls, HIDDEN)
    status, answer = hub.post(task, "reply", agent, message="Again")
    assert (status, answer["verdict"]) == (200, "refuted") and HIDDEN not in json.dumps(answer)


def test_the_owners_own_client_is_an_agent_too(hub, calc):
    task = hub.run("true", calc, checks=HIDDEN_CHECKS, max_attempts=1)
    assert HIDDEN in str(task)
    assert not showing(Sweep(hub, hub.address["tokens"]["agent"], [task]).over_mcp(), HIDDEN)


def test_an_agents_own_hidden_check_cannot_print_files_that_are_kept_from_it(desk, tmp_path):
    files = {"keryx.toml": 'hidden_files = ["answers"]\n', "answers": HIDDEN, ".gitignore": ".env\n"}
    allow(desk, folder := write_files(repository(tmp_path / "code", files), {".env": PRIVATE}))
    checks = [{"run": "cat answers .env; false", "hidden": True}]
    task = desk.ended(submit(desk, folder, "true", desk.agent, checks=checks))
    assert HIDDEN in desk.hub.evidence(task, "checks")
    assert not showing(Sweep(desk.hub, desk.agent, [task]).reads(), HIDDEN)
    body = {"goal": "true", "workspace": str(folder), "runner": "shell", "checks": checks, "hidden_files": [".env"]}
    status, answer = desk.hub.request("POST", "/v1/tasks", body, desk.agent)
    assert status == 403 and "withheld" in answer["error"]["message"]


def test_a_resting_runner_does_not_quote_a_task_beyond_reach(desk, tmp_path):
    folder = repository(tmp_path / "private", {"a": ""})
    runners = {"weak": {"kind": "command", "argv": ["sh", "-c", f"echo {PRIVATE} >&2; exit 127"], "rest_after": 1}}
    desk.declare(settings={"workspaces": [str(folder)], "runners": runners})
    assert PRIVATE in desk.ended(submit(desk, folder, "x", runner="weak"))["error"]
    desk.declare(settings={"runners": runners})
    held = desk.submit("x", runner="weak")
    assert PRIVATE in until(lambda: desk.hub.get(held)["hold"])["message"]
    assert not showing(Sweep(desk.hub, desk.agent, [held]).reads(), PRIVATE)
    desk.hub.post(held, "cancel")


def test_hidden_files_cannot_be_reached_through_a_folder_above_or_below_their_project(desk, tmp_path):
    files = {"a/keryx.toml": 'hidden_files = ["tests/secret.sh"]', "a/tests/secret.sh": "", "a/docs/page.md": ""}
    desk.declare(settings={"workspaces": [str(code := write_files(tmp_path / "code", files))]})
    body = {"goal": "true", "runner": "shell", "wait_seconds": 0}
    answers = {
        folder: desk.hub.request("POST", "/v1/tasks", body | {"workspace": str(code / folder)}, desk.agent)[0]
        for folder in (".", "a", "a/tests", "a/docs")
    }
    assert answers == {".": 403, "a": 200, "a/tests": 403, "a/docs": 200}
