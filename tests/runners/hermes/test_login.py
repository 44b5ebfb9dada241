import json

import pytest

from keryx.core.errors import InvalidInput
from keryx.runners.hermes.lending import HERMES_LOGINS
from keryx.runners.hermes.profile import Profile
from keryx.runners.logins.keeper import LoginKeeper
from tests.support.machine import write_files


def logins(token, url="https://model.example"):
    tokens = {"access_token": f"access-{token}", "refresh_token": f"refresh-{token}"}
    pool = [{"id": "a", "base_url": url, **tokens}]
    return {
        "providers": {"openai-codex": {"tokens": tokens}, "spotify": {"refresh_token": "music"}},
        "credential_pool": {"openai-codex": pool},
    }


@pytest.fixture
def sides(tmp_path):
    user = write_files(tmp_path / "user", {"auth.json": json.dumps(logins(1))}) / "auth.json"
    (tmp_path / "task").mkdir()
    keeper = LoginKeeper(tmp_path / "task", tmp_path / "ledger", HERMES_LOGINS)
    keeper.lend(user)
    return keeper, user, tmp_path / "task/auth.json"


def test_only_model_logins_are_lent(sides):
    assert list(json.loads(sides[2].read_text())["providers"]) == ["openai-codex"]


def test_tokens_refreshed_in_a_task_reach_the_user_and_nothing_else_does(sides):
    keeper, user, task = sides
    refreshed = logins(2, url="https://elsewhere.example")
    refreshed["providers"] |= {"planted": {"refresh_token": "x"}, "spotify": {"refresh_token": "stolen"}}
    task.write_text(json.dumps(refreshed))
    assert "refresh-2" in keeper.reconcile()
    assert json.loads(user.read_text()) == logins(2)


def test_tokens_that_the_user_refreshed_win_and_reach_the_task(sides):
    keeper, user, task = sides
    user.write_text(json.dumps(logins("user")))
    task.write_text(json.dumps(logins("task")))
    keeper.reconcile()
    assert json.loads(user.read_text()) == json.loads(task.read_text()) == logins("user")


@pytest.mark.parametrize("content", ["{}", "not json", json.dumps(logins(1)).replace("refresh-1", "")])
def test_a_task_cannot_log_the_user_out(sides, content):
    keeper, user, task = sides
    task.write_text(content)
    keeper.reconcile()
    assert json.loads(user.read_text()) == logins(1)


def test_the_active_profile_is_used_unless_one_is_named(tmp_path):
    write_files(tmp_path, {"active_profile": "work\n", "profiles/work/config.yaml": ""})
    assert (Profile.find(tmp_path, None).folder, Profile.find(tmp_path, "default").folder) == (
        tmp_path / "profiles/work",
        tmp_path,
    )
    with pytest.raises(InvalidInput, match="no profile `play`"):
        Profile.find(tmp_path, "play")


@pytest.mark.parametrize(("provider", "passed"), [("openrouter", False), ("copilot", True)])
def test_a_github_token_goes_along_only_for_copilot(tmp_path, provider, passed):
    write_files(
        tmp_path, {"config.yaml": f"model: {{provider: {provider}}}", ".env": "GITHUB_TOKEN=a\nOPENROUTER_API_KEY=b\n"}
    )
    variables = Profile.find(tmp_path, None).model_variables()
    assert (variables["OPENROUTER_API_KEY"], "GITHUB_TOKEN" in variables) == ("b", passed)
