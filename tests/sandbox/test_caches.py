"""Package managers' caches, as checks borrow them."""

import pytest

from keryx.sandbox.sandbox import Sandbox
from tests.support.judging import judge
from tests.support.machine import write_files

pytestmark = pytest.mark.needs("sandbox")
FILES = (".m2/repository/lib.jar", ".m2/settings.xml", ".cache/go-build/built", ".npm/_cacache/package")


@pytest.fixture
def user(tmp_path, monkeypatch):
    for name in ("XDG_CACHE_HOME", "GOCACHE", "npm_config_cache"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(home := write_files(tmp_path / "user", dict.fromkeys(FILES, "old"))))
    return home


def passes(tmp_path, before, check, **more):
    return judge(tmp_path, before, {"a": ""}, check, require="no-regression", **more).verdict == "verified"


@pytest.mark.parametrize("overlays", [True, False])
def test_a_check_reads_its_own_tools_cache_but_no_login_and_changes_nothing(tmp_path, user, monkeypatch, overlays):
    if not overlays:
        monkeypatch.setattr(Sandbox, "has_overlays", False)
    check = "cd; grep old .m2/repository/lib.jar && test ! -e .m2/settings.xml -a ! -e .npm && "
    assert passes(tmp_path, {"pom.xml": ""}, check + "{ echo new > .m2/repository/lib.jar || true; }")
    assert (user / FILES[0]).read_text() == "old"


def test_compiled_code_is_not_lent_where_it_could_hold_a_hidden_test(tmp_path, user):
    before = {"go.mod": "", "held_test.go": ""}
    assert passes(tmp_path, before, "test -e ~/.cache/go-build/built")
    assert passes(tmp_path / "hidden", before, "test ! -e ~/.cache/go-build/built", hidden_files="held_test.go")
