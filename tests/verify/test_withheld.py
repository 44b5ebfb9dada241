"""A check that fails for want of a withheld file names it, and is not held against the work."""

import pytest

from tests.support.machine import kinds, repository, write_files

pytestmark = pytest.mark.needs("sandbox")

QUIET = "import os\nURL = open('.env').read().strip() if os.path.exists('.env') else None\n"
TEST = "from m import scheme\ndef test_scheme(): assert scheme() == 'sqlite'\n"
BUGGY = "from settings import URL\ndef scheme(): return URL.split(':')[1]\n"
FIX = "sed -i 's/\\[1\\]/[0]/' m.py"


def project_with(tmp_path, settings, ignored):
    files = {".gitignore": "\n".join(ignored), "settings.py": settings, "m.py": BUGGY, "test_m.py": TEST}
    return write_files(repository(tmp_path / "p", files), ignored)


@pytest.mark.parametrize(
    ("settings", "ignored", "kind"),
    [
        (QUIET, {".env": "sqlite://"}, "file_withheld"),
        ("URL = open('conf/local.txt').read()", {"conf/local.txt": "sqlite://"}, "broken_environment"),
        ("from local_settings import URL", {"local_settings.py": "URL = 'sqlite://'"}, "broken_environment"),
    ],
)
def test_the_finding_names_the_file_and_share_and_sharing_it_cures_it(hub, tmp_path, settings, ignored, kind):
    project = project_with(tmp_path, settings, ignored | {"unused.txt": ""})
    task, (name,) = hub.run(FIX, project, checks=["pytest -q"]), ignored
    assert (task["verdict"], task["findings"][0]["kind"], len(task["attempts"])) == ("unproven", kind, 1)
    assert (
        f" {name}, which Keryx withheld" in task["findings"][0]["message"]
        and "`share`" in task["findings"][0]["message"]
    )
    write_files(project, {"keryx.toml": f"share = ['{name}']"})
    assert hub.run(FIX, project, checks=["pytest -q"])["verdict"] == "verified"


def test_a_withheld_file_that_is_read_and_makes_no_difference_excuses_nothing(hub, tmp_path):
    project = project_with(tmp_path, f"{QUIET}URL = 'sqlite://'", {".env": "A=1"})
    task = hub.run("echo '# no fix' >> m.py; echo All tests pass.", project, checks=["pytest -q"], max_attempts=1)
    assert task["verdict"] == "refuted" and "false_claim" in kinds(task) and "share" not in str(task["findings"])


@pytest.mark.parametrize(
    ("check", "verdict"),
    [
        ("pytest -q", "unproven"),
        ("grep -r anything . > /dev/null; pytest -q", "refuted"),
        ("grep -q sql .env", "unproven"),
    ],
)
def test_anybody_elses_checks_meet_only_blank_files(desk, tmp_path, check, verdict):
    project = project_with(tmp_path, QUIET, {".env": "sqlite://"})
    desk.declare(settings={"workspaces": [str(project)]})
    task = desk.ended(desk.submit(FIX, project, checks=[check], max_attempts=1))
    assert task["verdict"] == verdict and (".env, which Keryx" in str(task["findings"])) == (verdict == "unproven")


@pytest.mark.parametrize(("settings", "is_owner"), [(QUIET, True), ("URL = open('.env').read()", False)])
def test_working_round_a_withheld_file_is_no_proof(desk, tmp_path, settings, is_owner):
    project = write_files(project_with(tmp_path, settings, {".env": "sqlite://"}), {"m.py": BUGGY.replace("1", "0")})
    desk.declare(settings={"workspaces": [str(project)]})
    goal = "echo \"URL = 'sqlite://'\" > settings.py"
    task = desk.ended((desk.hub if is_owner else desk).submit(goal, project, checks=["pytest -q"]))
    assert (task["verdict"], kinds(task)[0]) == ("unproven", "file_withheld")


def test_an_edit_of_a_shared_file_is_a_doubt_since_the_result_lacks_it(hub, tmp_path):
    project = write_files(project_with(tmp_path, QUIET, {".env": "sqlite://"}), {"keryx.toml": "share = ['.env']"})
    task = hub.run(f"{FIX}; echo more >> .env", project, checks=["pytest -q"], max_attempts=1)
    assert (task["verdict"], kinds(task)[0]) == ("unproven", "ignored_files_left_out")


def test_a_setup_that_wants_a_withheld_file_names_it(hub, tmp_path):
    project = project_with(tmp_path, "", {".npmrc": "token"})
    task = hub.run(FIX, project, checks=["true"], setup=["grep -qs token .npmrc"])
    assert task["verdict"] == "unproven" and ".npmrc" in task["findings"][0]["message"]


@pytest.mark.parametrize("wants", ["grep -qs token .npmrc", "cat .npmrc"])
def test_a_setup_that_fails_on_the_base_for_want_of_a_withheld_file_proves_nothing(hub, tmp_path, wants):
    files = {".gitignore": ".npmrc", "needs.txt": "private", "test_m.py": "def test_it(): assert 1\n"}
    project = write_files(repository(tmp_path / "p", files), {".npmrc": "token"})
    setup = f"grep -qv private needs.txt || {wants}"
    task = hub.run("echo public > needs.txt", project, checks=["pytest -q"], setup=[setup], max_attempts=1)
    assert (task["verdict"], kinds(task)[0]) == ("unproven", "file_withheld")
    assert "on the base without .npmrc" in task["findings"][0]["message"]


def test_a_shared_secret_that_the_agent_copies_is_held_back_and_masked(hub, tmp_path):
    secret = "c0rrect9horse7battery"
    project = project_with(tmp_path, "URL = 'sqlite://'", {".env": f"API_TOKEN={secret}\n"})
    write_files(project, {"keryx.toml": "share = ['.env']"})
    task = hub.run(f"{FIX}; cp .env notes.txt; cat .env", project, checks=["pytest -q"], max_attempts=1)
    assert (task["verdict"], task["files_changed"]) == ("unproven", 1) and "lent_file_copied" in kinds(task)
    assert secret not in str(task)
