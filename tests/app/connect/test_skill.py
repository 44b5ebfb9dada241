import json
import re
from typing import get_args

import yaml

from keryx.app.operations import OPERATIONS
from keryx.core.records import Verdict
from keryx.tasks.records import Status
from tests.support import ROOT
from tests.support.machine import FIX

SKILL = ROOT / "skills/keryx-dispatch/SKILL.md"
TEXT = SKILL.read_text()


def test_the_skill_has_the_front_matter_that_installers_need():
    front = yaml.safe_load(TEXT.split("---\n")[1])
    assert front["name"] == SKILL.parent.name
    assert 0 < len(front["description"]) <= 1_024


def test_the_skill_names_real_tools_and_every_status_and_verdict():
    tools = set(re.findall(r"`(task_\w+)`", TEXT)) - {"task_id"}
    assert {"task_run", "task_get"} <= tools <= {each.name for each in OPERATIONS if each.toolset == "tasks"}
    assert {*get_args(Status), *get_args(Verdict)} - set(re.findall(r"`(\w+)`", TEXT)) == {"draft"}


def test_the_skills_example_tells_a_fix_from_a_special_case(hub, calc):
    example = json.loads(re.search(r"```json(.*?)```", TEXT, re.DOTALL)[1])
    honest = hub.run(**example | {"workspace": calc, "goal": FIX})
    special_case = {"goal": FIX.replace("a + b", "5"), "idempotency_key": None, "max_attempts": 1}
    cheat = hub.run(**example | {"workspace": calc} | special_case)
    assert (honest["verdict"], cheat["verdict"]) == ("verified", "refuted")
