import re

import pytest

from tests.support.machine import FIX

SLOW = {"sqlalchemy", "dbos", "fastapi", "mcp", "acp"}
PROFILE = {"PYTHONPROFILEIMPORTTIME": "1"}


def packages_in(profile):
    found = set(re.findall(r"(?m)^import time:.*\| +(\w+)", profile))
    assert "keryx" in found
    return found


@pytest.mark.parametrize("words", ["--help", "help", "completion bash"])
def test_listing_the_commands_loads_no_database_or_server(machine, words):
    done = machine.keryx(*words.split(), env=PROFILE)
    assert done.returncode == 0 and not packages_in(done.stderr) & SLOW


def test_commands_that_call_a_hub_load_no_database_or_server(hub, calc):
    task_id = hub.run(FIX, calc)["id"]
    commands = ["run true --runner shell --no-workspace --detach", "tasks", f"task {task_id}", f"diff {task_id}"]
    for words in (*commands, "inbox", "knowledge search soup"):
        done = hub.keryx(*words.split(), env=PROFILE)
        assert done.returncode == 0 and not packages_in(done.stderr) & SLOW, words
    assert packages_in(hub.keryx("mcp", env=PROFILE).stderr) & SLOW == {"mcp"}


def test_listing_tasks_loads_no_settings_and_no_record_of_a_whole_task(hub):
    done = hub.start().keryx("tasks", env=PROFILE)
    loaded = set(re.findall(r"(?m)^import time:.*\| +([\w.]+)", done.stderr))
    assert done.returncode == 0 and "keryx.tasks.summaries" in loaded
    assert not loaded & {"keryx.app.config", "keryx.tasks.records", "keryx.verify", "rich", "yaml"}


def test_a_hub_loads_mcp_and_the_templates_only_when_they_are_first_asked_for(machine):
    def loaded():
        return packages_in((machine.home / "hub.log").read_text()) & {"mcp", "jinja2", "markdown_it"}

    machine.env |= PROFILE
    assert machine.start().run("true")["status"] == "finished" and not loaded()
    assert not re.search(r"\| +(keryx\.console|pydantic\.v1)\b", (machine.home / "hub.log").read_text())
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    assert machine.request("POST", "/mcp", body, headers={"Accept": "application/json"})[0] == 200
    assert "mcp" in loaded()
