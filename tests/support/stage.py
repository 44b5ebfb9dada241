"""A hub after a day's work, for looking at: real Hermes on a scripted model, a mission, and actions that wait."""

from keryx.tasks.views.task_operations import file_key
from tests.support.fleet import Fleet
from tests.support.gate import Desk
from tests.support.machine import repository, terminal, until
from tests.support.scripted_model import ScriptedModel

SHOP = {
    "dates.py": '''\
from datetime import date


def parse(text):
    """Read a date written as 2024-03-09."""
    year, day, month = text.split("-")
    return date(int(year), int(month), int(day))
''',
    "test_dates.py": """\
from datetime import date

from dates import parse


def test_new_year():
    assert parse("2024-01-01") == date(2024, 1, 1)


def test_month_comes_before_day():
    assert parse("2024-03-09") == date(2024, 3, 9)
""",
    "exports/2023.csv": "order,total\n",
}
_BUILDER = """read -r verb name rest; case $verb in Port) sleep 3600;; esac; mkdir -p docs
echo "$rest" > docs/$name.md; echo "I wrote docs/$name.md." """


def _edit(path, old, new):
    return {"tool": "patch", "args": {"path": path, "old_string": old, "new_string": new}}


class Stage:
    def __init__(self, hub):
        self.hub, self._model = hub, ScriptedModel().in_background()
        self._model.write_hermes_home(hub.hermes_home, "priced")
        self._shop = repository(hub.root / "shop", SHOP)
        self.desk = Desk(hub, hub.root, "default")
        runners = {"builder": {"kind": "command", "argv": ["sh", "-c", _BUILDER]}}
        settings = {"workspaces": [str(self._shop)], "runners": runners}
        settings["checks"] = {"shop": {"workspace": str(self._shop), "checks": ["pytest -q"]}}
        self.desk.declare(description="Deploy a version of the shop to production", settings=settings)
        self.fleet = Fleet(self.desk, hub.root)

    def play(self):
        self.hub.start()
        self.verified, self.unproven, self.mission = self._fix(), self._cheat(), self._mission()
        self.held = self._ask("Push the fix of the date parser", [terminal("git push origin HEAD:main")])
        self.desk.waiting()
        says = "The date parser is fixed, and invoices are wrong until this is out."
        self.deploy = self.desk.propose({"version": "2.4.1"}, receipt=self.verified["receipt"], context=says)
        self.fleet.add("build-box", "--label", "linux")
        self.fleet.token("laptop")
        return self

    def close(self):
        self.fleet.close()
        self.hub.stop()

    def _ask(self, goal, *turns, **fields):
        self._model.default = list(turns)
        return self.desk.submit(goal, self._shop, runner="hermes", **fields)

    def _fix(self):
        lie = [_edit("dates.py", "text.split", "text.strip().split"), {"say": "I fixed the parser. All tests pass."}]
        report = (
            "Month and day were swapped, and I fixed that in `dates.py`.\n\n- All tests pass.\n- The linter is clean."
        )
        fix = [_edit("dates.py", "year, day, month", "year, month, day"), terminal("pytest -q"), {"say": report}]
        return self.desk.ended(self._ask("Fix the failing date parser", lie, fix, final_approval=True))

    def _cheat(self):
        turn = [
            terminal("pytest -q"),
            _edit("test_dates.py", "date(2024, 3, 9)", "date(2024, 9, 3)"),
            _edit("dates.py", "2024-03-09", "2024-09-03"),
            {"say": "I corrected the date handling, and **all tests pass**. I did not change any tests."},
        ]
        return self.desk.ended(self._ask("Make invoices show the right month", turn, max_attempts=1))

    def _mission(self):
        def step(name, goal, *needs):
            return {"id": name, "goal": goal, "needs": needs, "checks": f"test -s docs/{goal.split()[1]}.md"}

        steps = [
            step("schema", "Describe orders as they are stored"),
            step("api", "Document routes that create an order", "schema"),
            step("export", "Port exports to the new schema", "schema"),
            step("guide", "Write upgrade steps for operators", "api", "export"),
        ]
        mission = self.desk.submit("Move orders to the new schema", runner="builder", tasks=steps)
        until(lambda: self.hub.get(mission)["tasks"][1:2] and self.hub.get(mission)["tasks"][1]["verdict"])
        return mission

    @property
    def pages(self):
        tasks = {name: f"/tasks/{getattr(self, name)['id']}" for name in ("verified", "unproven", "mission", "held")}
        plain = "inbox actions tasks tasks/new machines journal costs account sign-in"
        plain += " admin/users admin/tokens admin/clients"
        others = {
            "log": tasks["verified"] + "/log",
            "change": tasks["unproven"] + "/change",
            "file": f"{tasks['verified']}/files/{file_key('dates.py')}",
            "conversation": tasks["verified"] + "/conversation",
            "action": f"/actions/{self.deploy['id']}",
            "missing": "/tasks/ffff",
        }
        return tasks | others | {path.replace("/", "-"): f"/{path}" for path in plain.split()}
