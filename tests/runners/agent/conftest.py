import pytest

from tests.support.agents import install_agents
from tests.support.machine import Machine


@pytest.fixture(scope="session")
def _agents_hub(tmp_path_factory, model):
    machine = install_agents(Machine(tmp_path_factory.mktemp("agents")), model)
    yield machine.start()
    machine.stop()


@pytest.fixture
def hub(_agents_hub):
    """In place of the usual one, whose $HOME is the developer's."""
    _agents_hub.configure()
    _agents_hub.outside.hosts.clear()
    return _agents_hub
