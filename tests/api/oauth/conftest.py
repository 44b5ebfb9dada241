import pytest

from tests.support.connector import Connector, Person


@pytest.fixture
def person(hub):
    return Person(hub)


@pytest.fixture
def connector(hub):
    return Connector(hub)
