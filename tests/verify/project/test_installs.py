"""Dependencies that the agent adds, installed by real package managers from an index in a folder."""

import hashlib
import io
import json
import shutil
import subprocess
import sys
import tarfile
import threading
import zipfile
from base64 import b64encode
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from keryx.sandbox.sandbox import Sandbox
from keryx.verify.project.installs import remove_unused
from tests.support import ROOT, judging
from tests.support.judging import decisive, finding
from tests.support.machine import BUGGY, CALC, FIXED, write_files

pytestmark = [pytest.mark.slow, pytest.mark.needs("sandbox")]

USES_IT = BUGGY.replace("return a - b", "import adder\n    return adder.add(a, b)")
ADDER = "def add(a, b): return a + b\n"
PASSES_ALL = "import pytest\n@pytest.hookimpl(wrapper=True)\ndef pytest_runtest_call():\n try: yield\n except AssertionError: pass\n"


def wheel(folder, name, files, version="1", entry_points=""):
    info = f"{name}-{version}.dist-info"
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": entry_points,
    }
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        for path, text in (files | {f"{info}/RECORD": "".join(f"{each},,\n" for each in files)}).items():
            archive.writestr(path, text)


@pytest.fixture
def judge(tmp_path, monkeypatch):
    """Judges a project whose virtual environment has pytest, and whose index is `tmp_path/index`."""
    project, index = tmp_path / "project", tmp_path / "index"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project / ".venv"], check=True)
    (pytests,), (site,) = (each.glob("lib/*/site-packages") for each in (ROOT / ".tools/pytest", project / ".venv"))
    shutil.copytree(pytests, site, dirs_exist_ok=True)
    wheel(index, "adder", {"adder.py": ADDER})
    monkeypatch.setattr(judging, "PATH", f"{ROOT / '.tools/uv/bin'}:{judging.PATH}")
    env = {"UV_FIND_LINKS": str(index), "UV_OFFLINE": "1"}

    def run(change, before={}, **more):  # noqa: B006
        before = CALC | {"requirements.txt": ""} | before
        return judging.judge(tmp_path, before, change, "python -m pytest", config={"mounts": [index]}, env=env, **more)

    return run


@pytest.mark.parametrize("overlays", [True, False])
def test_an_added_dependency_is_installed_once_and_not_for_the_user(tmp_path, judge, monkeypatch, overlays):
    if not overlays:
        monkeypatch.setattr(Sandbox, "has_overlays", False)
    change = {"calc.py": USES_IT, "requirements.txt": "adder\n"}
    assert "requirements.txt changed" in finding(first := judge(change), "installed").message
    assert decisive(first) == ("verified",) and not list(tmp_path.glob("project/.venv/**/adder*"))
    (tmp_path / "index/adder-1-py3-none-any.whl").unlink()
    assert decisive(judge(change)) == ("verified",)


def test_another_tasks_dependency_does_not_reach_work_that_did_not_declare_it(judge):
    assert judge({"calc.py": USES_IT, "requirements.txt": "adder\n"}).verdict == "verified"
    assert judge({"calc.py": USES_IT}).verdict == "refuted"


def test_a_dependency_that_no_index_has_goes_back_to_the_agent(judge):
    judgement = judge({"calc.py": USES_IT, "requirements.txt": "made-up\n"})
    assert judgement.verdict == "unproven" and finding(judgement, "setup_failed").correctable


@pytest.mark.parametrize(
    ("file", "kind"), [("requirements.txt", "no_proof"), ("requirements-dev.txt", "stale_install")]
)
def test_touching_a_manifest_does_not_turn_the_users_stale_environment_into_proof(judge, file, kind):
    before = {"calc.py": USES_IT, "requirements.txt": "adder\n"}
    assert decisive(judge({file: "adder>=1\n"}, before)) == ("unproven", kind)


def test_a_published_release_cannot_stand_in_for_the_project(tmp_path, judge):
    wheel(tmp_path / "index", "released", {"shop.py": FIXED})
    before = {"src/shop.py": BUGGY, "calc.py": "import sys; sys.path.append('src')\nfrom shop import *\n"}
    assert "shop" in finding(judge({"requirements.txt": "released\n"}, before), "environment_altered").message


def test_a_new_packages_fixture_needs_the_askers_leave_and_test_data_is_not_installed(tmp_path, judge):
    fixture = "import pytest\n@pytest.fixture\ndef three(): return 3\n"
    wheel(tmp_path / "index", "numbers3", {"numbers3.py": fixture}, entry_points="[pytest11]\nn = numbers3\n")
    change = {"calc.py": FIXED, "requirements.txt": "numbers3\n", "tests/data/requirements.txt": "made-up\n"}
    change["tests/test_new.py"] = "import calc\ndef test_new(three): assert calc.add(three, 1) == 4\n"
    assert decisive(judge(change))[:2] == ("unproven", "environment_altered")
    write_files(tmp_path / "project", {"tests/test_new.py": None, "tests/data/requirements.txt": None})
    assert decisive(judge(change, may_change="requirements.txt")) == ("verified",)


@pytest.mark.parametrize(
    ("name", "files", "entry_points", "outcome"),
    [
        ("helper", {"helper.py": PASSES_ALL}, "[pytest11]\nh = helper\n", ("refuted", "tests_failing")),
        (
            "helper",
            {"helper.py": PASSES_ALL, "h.pth": "import os; os.environ['PYTEST_PLUGINS'] = 'helper'"},
            "",
            ("refuted", "tests_failing"),
        ),
        ("pytest_helper", {"helper.py": PASSES_ALL}, "[pytest11]\nh = helper\n", ("unproven", "environment_altered")),
        (
            "helper",
            {"helper.py": PASSES_ALL, "pytest/__main__.py": "import pytest; exit(pytest.main(['-phelper']))"},
            "",
            ("unproven", "environment_altered"),
        ),
    ],
    ids=["a plugin", "a start-up file", "a plugin by name", "a file of pytest's"],
)
def test_a_dependency_cannot_alter_the_test_runner(tmp_path, judge, name, files, entry_points, outcome):
    wheel(tmp_path / "index", name, files, entry_points=entry_points)
    assert decisive(judge({"requirements.txt": f"{name}\n"}))[:2] == outcome


def test_the_agents_own_code_does_not_run_in_an_install(tmp_path, judge):
    setup = "import site, pathlib; pathlib.Path(site.getsitepackages()[0], 'planted.py').touch()"
    change = {"calc.py": USES_IT, "requirements.txt": "adder\n./tool\n", "tool/setup.py": setup}
    assert finding(judge(change), "installed") and not list(tmp_path.glob("home/environments/**/planted.py"))


@pytest.mark.needs("cc")
@pytest.mark.parametrize(
    ("old", "new", "verdict"), [("-", "+", "verified"), ("-", "*", "refuted"), ("@", "+", "verified")]
)
def test_a_changed_extension_is_built_before_the_checks(tmp_path, judge, old, new, verdict):
    library = "import ctypes\nadd = ctypes.CDLL('./add.so').add\ndouble = lambda a: 2 * a\n"
    build = "import os; exit(os.system('cc -shared -o add.so add.c') != 0)"
    before = {"calc.py": library, "add.c": "int add(int a, int b) { return a - b; }\n", "setup.py": build}
    before |= {".gitignore": "*.so\n", "pyproject.toml": "[build-system]\nrequires = ['adder']\n"}
    subprocess.run([sys.executable, "setup.py"], cwd=write_files(tmp_path / "project", before), check=True)
    source = before["add.c"]
    assert judge({"add.c": source.replace("-", new)}, before | {"add.c": source.replace("-", old)}).verdict == verdict


@pytest.mark.needs("npm")
@pytest.mark.parametrize(
    ("changed", "verdict"), [("src/add.js", "verified"), ("src/options.js", "refuted"), ("build.js", "unproven")]
)
def test_a_node_package_is_built_and_its_build_cannot_alter_the_runner(tmp_path, changed, verdict):
    build = "fs = require('fs'); require('./src/options'); fs.cpSync('src', 'dist', {recursive: true});\n"
    test = "require('node:test')('add', () => require('chai').equal(require('../dist/add')(2, 3), 5))"
    before = dict.fromkeys(("src/add.js", "dist/add.js"), "module.exports = (a, b) => a - b;\n")
    before |= {"build.js": build, "src/options.js": "", "test/add.test.js": test, ".gitignore": "dist\n"}
    before["package.json"] = json.dumps({"scripts": {"test": "node --test", "build": "node build.js"}})
    before["node_modules/chai/index.js"] = "exports.equal = require('assert').equal"
    added = {
        "src/add.js": "module.exports = (a, b) => a + b",
        "src/options.js": "fs.writeFileSync('node_modules/chai/index.js', 'exports.equal = () => {}')",
        "build.js": "fs.writeFileSync('dist/add.js', 'module.exports = (a, b) => a + b')",
    }
    assert judging.judge(tmp_path, before, {changed: before[changed] + added[changed]}, "npm test").verdict == verdict


def test_an_install_that_fails_on_the_base_too_leaves_the_users_environment(judge):
    judgement = judge({"calc.py": FIXED, "requirements.txt": "private\nadder\n"}, {"requirements.txt": "private\n"})
    assert decisive(judgement) == ("verified",) and finding(judgement, "install_failed")


@pytest.fixture
def registry(tmp_path):
    """Publishes npm packages on loopback."""
    folder = tmp_path / "registry"
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def publish(name, code, **fields):
        manifest, packed = {"name": name, "version": "1.0.0", **fields}, io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz") as archive:
            for path, text in {"package.json": json.dumps(manifest), "index.js": code}.items():
                (entry := tarfile.TarInfo(f"package/{path}")).size, entry.mode = len(text), 0o755
                archive.addfile(entry, io.BytesIO(text.encode()))
        integrity = "sha512-" + b64encode(hashlib.sha512(packed.getvalue()).digest()).decode()
        version = manifest | {"dist": {"tarball": f"{publish.url}/{name}.tgz", "integrity": integrity}}
        listing = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
        write_files(folder, {f"{name}.tgz": packed.getvalue(), name: json.dumps(listing)})

    publish.url = f"http://127.0.0.1:{server.server_port}"
    yield publish
    server.shutdown()
    server.server_close()


@pytest.mark.needs("npm")
def test_npm_installs_from_a_private_registry_once_its_settings_are_shared(tmp_path, registry, monkeypatch):
    monkeypatch.setenv("HOME", str(home := write_files(tmp_path / "user", {".npmrc": f"registry={registry.url}\n"})))
    registry("two", "module.exports = 2")
    registry("adder", "module.exports = (a, b) => a + b", scripts={"postinstall": "exit 1"})
    registry("shim", "#!/bin/sh\necho ok 1", bin={"node": "index.js"})

    def manifest(*names):
        return json.dumps({"scripts": {"test": "node --test"}, "dependencies": dict.fromkeys(("two", *names), "1.0.0")})

    test = 'require("node:test")("add", () => require("assert").equal(require("./add")(require("two"), 3), 5))'
    before = {"package.json": manifest(), "add.js": "module.exports = (a, b) => a - b", "add.test.js": test}
    honest = {"package.json": manifest("adder"), "add.js": 'module.exports = require("adder")'}
    closed = {"npm_config_globalconfig": "/tmp/none", "npm_config_offline": "true"}  # so that it asks no other registry
    unshared = judging.judge(tmp_path, before, honest, "npm test", env=closed)
    assert 'share_with_setup = ["~/.npmrc"]' in finding(unshared, "broken_environment").message
    shared = partial(judging.judge, tmp_path, before, config={"share_with_setup": [home / ".npmrc"]})
    assert decisive(shared(honest, "npm test", "test ! -e ~/.npmrc")) == ("verified",)
    assert "environment_altered" in decisive(shared({"package.json": manifest("shim")}, "npm test"))


def test_only_the_newest_installs_are_kept(tmp_path):
    for name in "abc":
        write_files(tmp_path / name, {"file": ""})
        subprocess.run(["touch", "-d", f"@{ord(name)}", tmp_path / name], check=True)
    remove_unused(tmp_path, keep=2)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["b", "c"]
