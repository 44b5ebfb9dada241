import os
import uuid

import pytest
from hypothesis import HealthCheck, settings

from keryx.app.config import Config
from keryx.core.home import Home
from keryx.sandbox.sandbox import Sandbox
from keryx.snapshots.store import SnapshotStore
from tests.support import ROOT
from tests.support.fleet import Fleet
from tests.support.gate import Desk
from tests.support.gitea import Gitea
from tests.support.machine import CALC, Machine, find_program, repository, require, until
from tests.support.postgres import Postgres, find_postgres
from tests.support.scripted_model import ScriptedModel

os.environ.setdefault("FASTEMBED_CACHE_PATH", str(ROOT / ".tools/models"))

# The same examples in every run, unless `--hypothesis-profile=search` looks for new ones.
settings.register_profile(
    "search", deadline=None, database=None, suppress_health_check=list(HealthCheck), max_examples=3_000
)
settings.register_profile("fixed", settings.get_profile("search"), derandomize=True, max_examples=150)
settings.load_profile("fixed")


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="give every hub a PostgreSQL database in place of SQLite")
    parser.addoption("--fast", action="store_true", help="run only the tests that need no hub, agent or test runner")


def pytest_collection_modifyitems(config, items):
    def is_fast(item):
        marks = {each.name for each in item.iter_markers()}
        servers = {"machine", "model", "postgres", "gitea"}
        return marks.isdisjoint({"needs", "slow"}) and servers.isdisjoint(item.fixturenames)

    if config.getoption("fast"):
        config.hook.pytest_deselected(items=[item for item in items if not is_fast(item)])
        items[:] = filter(is_fast, items)


@pytest.fixture(scope="session")
def postgres():
    require(None if find_postgres() else "PostgreSQL's server is not installed")
    server = Postgres()
    yield server
    server.remove()


@pytest.fixture(scope="session")
def gitea(tmp_path_factory):
    require(None if find_program("gitea") else "gitea is not installed")
    server = Gitea(tmp_path_factory.mktemp("gitea"))
    try:
        until(server.is_up)
        yield server
    finally:
        server.stop()


@pytest.fixture(scope="session", autouse=True)
def _database(request):
    if request.config.getoption("postgres"):
        Machine.new_database = request.getfixturevalue("postgres").new_database


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    return Home(tmp_path / "home")


@pytest.fixture
def store(home):
    return SnapshotStore(home.folder("snapshots"))


@pytest.fixture
def calc(tmp_path):
    return repository(tmp_path / "calc", CALC)


@pytest.fixture
def unchecked(tmp_path):
    """The same project, in which a task that is given no check gets none."""
    return repository(tmp_path / "calc", CALC | {"keryx.toml": "checks = []"})


@pytest.fixture
def machine(tmp_path):
    """With no hub running yet."""
    machine = Machine(tmp_path)
    yield machine
    _stop_and_read_the_log(machine)


@pytest.fixture(scope="session")
def model():
    return ScriptedModel().in_background()


@pytest.fixture(scope="session")
def _shared_hub(tmp_path_factory, model):
    machine = Machine(tmp_path_factory.mktemp("hub"))
    model.write_hermes_home(machine.hermes_home)
    yield machine.start()
    _stop_and_read_the_log(machine)


def _stop_and_read_the_log(machine):
    """A workflow that dies shows nowhere else, nor does slow work under the write lock."""
    log = Home(machine.home).hub_log
    text = log.read_text(errors="replace") if log.exists() else ""
    machine.stop()
    _, died, cause = text.partition("Exception encountered in background workflow")
    assert not died, cause[:6_000]
    _, blocked, where = text.partition("Under the write lock:")
    assert not blocked, where[:6_000]


@pytest.fixture
def hub(_shared_hub):
    """A hub that many tests share, with its config put back for each."""
    _shared_hub.configure()
    return _shared_hub


@pytest.fixture(scope="session")
def _sandbox_problem(tmp_path_factory):
    return Sandbox(Home(tmp_path_factory.mktemp("probe")), Config()).problem


@pytest.fixture(autouse=True)
def _needed_programs(request):
    for program in (program for marker in request.node.iter_markers("needs") for program in marker.args):
        if program == "sandbox":
            lack = request.getfixturevalue("_sandbox_problem")
        elif program == "root":
            lack = "only root can make network namespaces and mounts" if os.geteuid() else None
        else:
            lack = None if find_program(program) else f"{program} is not installed"
        require(lack)


@pytest.fixture
def desk(hub, tmp_path):
    return Desk(hub, tmp_path)


@pytest.fixture
def fleet(desk, tmp_path):
    fleet = Fleet(desk, tmp_path)
    yield fleet
    fleet.close()


@pytest.fixture
def mark():
    """An argument for `sleep` by which a test finds its own processes."""
    return f"600.{uuid.uuid4().int % 10**9}"
