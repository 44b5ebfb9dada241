"""Schemathesis on every route of /v1: no internal error, and each answer as the OpenAPI document says."""

import pytest
import schemathesis
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st
from schemathesis.checks import CHECKS, load_all_checks

from keryx.app.operations import OPERATIONS
from tests.support.gate import Desk
from tests.support.machine import Machine, processes_with, until

pytestmark = pytest.mark.slow

_CONFORMANCE = ["status_code_conformance", "content_type_conformance", "response_schema_conformance"]


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    """Its one place to run in is taken, by another project, so that no generated command or address is ever used."""
    machine = Machine(folder := tmp_path_factory.mktemp("schema")).start()
    inert = {name: {"kind": "command", "argv": ["true"]} for name in ("hermes", "codex", "claude", "opencode")}
    (desk := Desk(machine, folder)).declare(settings={"max_running": 1, "lease_seconds": 3, "runners": inert})
    real = {
        "task_id": desk.ended(desk.submit("touch a", checks=["test -f a"]))["id"],
        "action_id": desk.propose()["id"],
    }
    machine.submit("sleep 3000.25")
    until(lambda: processes_with("3000.25"))
    schema = schemathesis.openapi.from_dict(machine.request("GET", "/v1/openapi.json")[1])
    tokens = {role: machine.token(f"any-{role}", role, desk.project) for role in ("admin", "satellite")}
    load_all_checks()
    yield machine, schema, tokens, real | {"project": desk.project}
    machine.stop()


def send_to(operation, machine, schema, tokens, real):
    headers = {"Authorization": f"Bearer {tokens['satellite' if operation.permission == 'work' else 'admin']}"}
    route = schema[operation.path][operation.method]

    @settings(max_examples=settings().max_examples // 15, phases=[Phase.generate])
    @given(st.one_of(*(route.as_strategy(mode) for mode in schemathesis.GenerationMode)), st.booleans())
    def send(case, is_about_something_real):
        assume(len(str([case.query, case.path_parameters]).encode()) < 10_000)  # past 64 KB the server hangs up
        part = case.query if operation.method == "GET" else case.body
        if isinstance(part, dict) and "wait_seconds" in operation.input.model_fields:
            part["wait_seconds"] = 0
        for name in real.keys() & (case.path_parameters or {}).keys() if is_about_something_real else ():
            case.path_parameters[name] = real[name]
        response = case.call(machine.address["url"], headers=headers, proxies={"http": ""}, allow_redirects=False)
        assert response.status_code != 500, response.text
        case.validate_response(response, checks=CHECKS.get_by_names(_CONFORMANCE))

    send()


def test_no_request_breaks_the_hub_or_its_schema(target, subtests):
    for operation in OPERATIONS:
        with subtests.test(operation.name):
            send_to(operation, *target)
