import pytest

from tests.support.landing import project_in


@pytest.fixture
def project(tmp_path):
    return project_in(tmp_path / "project")
