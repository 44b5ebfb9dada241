import json

from keryx.runners.logins.keeper import LoginForm, LoginKeeper
from tests.support.machine import write_files


def test_no_link_leads_a_read_or_a_write_out_of_the_agents_home(tmp_path):
    write_files(tmp_path, {"user/auth.json": '{"refresh": "mine"}', "other/auth.json": '{"refresh": "other"}'})
    (tmp_path / "task/data").mkdir(parents=True)
    keeper = LoginKeeper(tmp_path / "task", tmp_path / "ledger", LoginForm("data/auth.json", frozenset({"refresh"})))
    keeper.lend(tmp_path / "user/auth.json")
    (tmp_path / "task/data").rename(tmp_path / "task/was")
    (tmp_path / "task/data").symlink_to(tmp_path / "other")

    assert keeper.reconcile() == []
    keeper.lend(tmp_path / "user/auth.json")
    tokens = [json.loads((tmp_path / name / "auth.json").read_text())["refresh"] for name in ("user", "other")]
    assert tokens == ["mine", "other"]
