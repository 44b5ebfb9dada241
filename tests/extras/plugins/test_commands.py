import hashlib
import json
import subprocess
import sys
import zipfile

import pytest

from tests.extras.plugins.conftest import Project
from tests.support.gate import Receiver
from tests.support.machine import KERYX, until, write_files


def catalogue(folder, *wheels, **fields):
    entries = [
        {"name": "demo", "version": each.name.split("-")[1], "description": "Counts words.", "url": f"dist/{each.name}"}
        | {"sha256": hashlib.sha256(each.read_bytes()).hexdigest(), **fields}
        for each in wheels
    ]
    (file := folder / "catalogue.json").write_text(json.dumps({"plugins": entries}))
    return file


def built(folder):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=folder, check=True, capture_output=True
    )
    return max((folder / "dist").iterdir())


def edit(file, old, new):
    file.write_text(file.read_text().replace(old, new))


@pytest.fixture
def demo(machine):
    assert machine.keryx("plugin", "init", "demo").returncode == 0
    return machine.root / "demo"


def test_a_new_plugin_passes_its_test_and_works_when_installed_from_a_catalogue(machine, demo):
    assert subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=demo, env=machine.env).returncode == 0
    assert machine.json("plugin validate", demo)["problems"] == []
    machine.configure(plugin_catalogue=str(catalogue(demo, built(demo))), allow_unsandboxed=True)
    assert [[each["name"] for each in machine.json("plugin search", words)] for words in ("WORDS", "x")] == [
        ["demo"],
        [],
    ]
    assert machine.keryx("plugin", "install", "demo").returncode == 0
    (demo / "src").rename(demo / "gone")
    assert [each["enabled"] for each in machine.json("plugin list")] == [False]
    assert "action_demo_count_words" in machine.keryx("plugin", "enable", "demo").stdout
    task = machine.start().run("Hello", runner="demo.scribe", checks=[{"kind": "plugin", "name": "demo.has_heading"}])
    assert task["verdict"] == "verified"
    assert machine.keryx("plugin", "remove", "demo").returncode == 0
    assert machine.json("plugin list") == [] == list((machine.home / "plugins").iterdir())
    assert machine.keryx("run", "Hello", "--runner", "demo.scribe").returncode == 2


def test_a_wrong_hash_installs_nothing_and_leaves_the_old_version(machine, demo):
    def install(file):
        return machine.keryx("plugin", "install", "demo", "--catalogue", file)

    old = built(demo)
    wrong = install(catalogue(demo, old, dependencies=[{"url": f"dist/{old.name}", "sha256": "0" * 64}]))
    assert wrong.returncode == 2 and "nothing was installed" in wrong.stderr
    assert list((machine.home / "plugins").iterdir()) == []
    install(catalogue(demo, old))
    machine.keryx("plugin", "enable", "demo")
    edit(demo / "pyproject.toml", "0.1.0", "0.2.0")
    assert install(catalogue(demo, built(demo), sha256="0" * 64)).returncode == 2
    edit(demo / "src/keryx_demo/__init__.py", "import shutil", "import broken")
    assert "No module named 'broken'" in install(catalogue(demo, built(demo))).stderr
    assert [(each["version"], each["problem"]) for each in machine.json("plugin list")] == [("0.1.0", None)]
    edit(demo / "src/keryx_demo/__init__.py", "import broken", "import shutil")
    install(catalogue(demo, built(demo), old))
    assert [(each["version"], each["enabled"]) for each in machine.json("plugin list")] == [("0.2.0", True)]
    assert len(list((machine.home / "plugins/demo").glob("site-*"))) == 1


def test_a_wheel_that_lacks_a_dependency_or_reaches_outside_is_refused(machine, demo):
    with zipfile.ZipFile(wheel := built(demo), "a") as archive:
        archive.writestr("../../../escaped.py", "")
    assert (
        "not a usable wheel" in machine.keryx("plugin", "install", "demo", "--catalogue", catalogue(demo, wheel)).stderr
    )
    edit(demo / "pyproject.toml", "dependencies = []", 'dependencies = ["pydantic>=2", "not-here>=3"]')
    done = machine.keryx("plugin", "install", "demo", "--catalogue", catalogue(demo, built(demo)))
    assert "needs not-here>=3;" in done.stderr and not list(machine.root.rglob("escaped.py"))


def test_a_catalogue_can_be_a_url(machine, demo):
    server = Receiver(reply=catalogue(demo, built(demo)).read_bytes())
    found = machine.json("plugin search", "--catalogue", f"{server.url}/all.json", env={"no_proxy": "127.0.0.1"})
    assert [each["version"] for each in found] == ["0.1.0"]


def test_validate_names_each_mistake_and_runs_nothing(machine, tmp_path):
    project = Project(machine, tmp_path).write("""
        import keryx.plugins as sdk
        note("ran")
        @sdk.tool(readonly=True)
        def loose(a, *more): ...
    """)
    found = machine.json("plugin validate", project.folder)
    assert not found["valid"] and project.notes == []
    assert [word for word in ("*args", "hint for `a`", "docstring", "`readonly`") if word not in str(found)] == []
    assert "code_of_it.py:7: " in machine.keryx("plugin", "validate", project.write("def (").folder).stdout


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("raise ValueError('no config')", "ValueError: no config (code_of_it.py, line 7)"),
        ("time.sleep(600)", "did not end within 3 s"),
        ("", "no function with a decorator"),
        ("@tool\ndef go(a): ...", "type hint"),
        ("@on_event('*.failed')\ndef go(a): ...", "events"),
        (f"@tool\ndef {'x' * 60}(): ...", "64 characters"),
    ],
)
def test_a_plugin_that_does_not_load_is_not_enabled(machine, tmp_path, source, words):
    project = Project(machine, tmp_path).write(source)
    machine.configure(plugins={project.name: {"timeout_seconds": 3 if "sleep" in source else 60}})
    done = machine.keryx("plugin", "enable", project.folder)
    assert (done.returncode, machine.json("plugin list")) == (2, []) and words in done.stderr


def test_watch_offers_what_is_saved_and_outlives_a_mistake(desk, project):
    def offered():
        tools = desk.hub.request("GET", "/v1/action-tools", token=desk.agent)[1]["tools"]
        return [each["operation"] for each in tools if each["target_system"] == project.name]

    project.write("@tool\ndef one(): ...")
    with subprocess.Popen([KERYX, "plugin", "watch", project.folder], env=desk.hub.env) as watcher:
        try:
            until(lambda: offered() == ["one"])
            project.write("def (")
            until(lambda: "SyntaxError" in (project.standing["problem"] or ""))
            assert offered() == ["one"]
            project.write("@tool\ndef two(): ...")
            until(lambda: offered() == ["two"])
        finally:
            watcher.terminate()


def test_a_plugin_that_pip_installed_is_listed_and_runs_only_once_enabled(machine, tmp_path):
    project = Project(machine, tmp_path).write("note('loaded')\n@tool\ndef one(): ...")
    metadata = {"METADATA": "Name: x\nVersion: 3", "entry_points.txt": "[keryx.plugins]\npipped = code_of_it"}
    write_files(project.folder / "x-3.dist-info", metadata)
    machine.env["PYTHONPATH"] = str(project.folder)
    assert ([each["origin"] for each in machine.json("plugin list")], project.notes) == (["environment"], [])
    assert "action_pipped_one" in machine.keryx("plugin", "enable", "pipped").stdout


def test_a_damaged_record_is_reported_and_stops_nothing_else(machine):
    write_files(machine.home / "plugins/bad", {"plugin.json": "{"})
    assert machine.start().run("touch a", checks=["test -f a"])["verdict"] == "verified"
    assert "not JSON" in machine.json("plugin list")[0]["problem"]
    assert machine.keryx("plugin", "remove", "bad").returncode == 0


def test_a_policy_that_names_a_plugin_is_warned_of_when_that_goes(desk, project):
    project.enable("@tool\ndef one(): ...")
    desk.policy(f'permit (principal, action == Action::"{project.name}.one", resource);')
    assert "actions are denied" in desk.hub.keryx("plugin", "disable", project.name).stderr
