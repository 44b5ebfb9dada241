"""The status views."""

import json
import time

from tests.support.machine import write_files
from tests.support.operator import KEY, SKILL, add_session, database


def test_the_views_count_everything_and_quote_nothing(op, state):
    job = {
        "id": "j1",
        "name": "PRIVATE",
        "prompt": "PRIVATE",
        "schedule": {"kind": "interval", "minutes": 5},
        "deliver": "telegram:PRIVATE",
        "last_status": "error",
        "last_error": "PRIVATE",
    }
    write_files(
        op.home,
        {
            "cron/jobs.json": json.dumps({"jobs": [job]}),
            "memories/USER.md": "PRIVATE",
            "skills/tea/SKILL.md": SKILL.format(name="tea"),
            "hermes-vault-data/x": "",
        },
    )
    write_files(op.add_profile("broken"), {"config.yaml": f"model:\n api_key: {KEY}: PRIVATE: ["})
    with database(state) as connection:
        spent = {"started_at": time.time(), "input_tokens": 10, "estimated_cost_usd": 0.5, "title": "PRIVATE"}
        add_session(connection, "a", ("user", "PRIVATE"), cost_status="estimated", **spent)
        add_session(connection, "b", cost_status="unknown", **spent | {"title": None})
    with database(op.home / "hermes-vault-data/vault.db") as vault:
        vault.executescript(
            "CREATE TABLE credentials (alias); INSERT INTO credentials VALUES ('PRIVATE'); CREATE TABLE leases (a)"
        )
    op.desk.ended(op.desk.submit("echo PRIVATE >&2; exit 1"))
    op.desk.propose({"version": "PRIVATE"}, op.hub.token("PRIVATE", "agent", op.desk.project), context="PRIVATE")
    names = [each["name"].removeprefix("hermes_") for each in op.wire("read_only", "status").ask("tools/list")["tools"]]
    views = {name: op(name, level="read_only", role="viewer") for name in names}
    assert (
        len(views) == 16
        and [word for word in ("PRIVATE", KEY, "shop-9d8", str(op.home)) if word in json.dumps(views)] == []
    )
    counts = views["mission_overview"]["counts"]
    assert counts["cron"] == {"jobs": 1, "enabled": 1, "failed_last_time": 1} and counts["approvals"]["waiting"] == 1
    assert (
        counts["failures"]["failed_tasks"],
        counts["vault"]["vault_credentials"],
        counts["audit"]["action.waiting"],
    ) == (1, 1, 1)
    assert [(row["known_usd"], row["unpriced"]) for row in views["mission_usage"]["rows"]] == [(0.5, 1)]
    assert views["operator_snapshot"]["profile"]["memory"]["user"]["characters"] == 7
    amiss = {each["name"]: each["status"] for each in views["mission_health"]["checks"]}
    assert (amiss["broken: config"], amiss["default: cron"], amiss["default: gateway"]) == (
        "problem",
        "warning",
        "warning",
    )
    assert {"default", "own", "action_shop_deploy"} <= {
        each["name"] for each in views["capability_manifest"]["capabilities"]
    }


def test_views_are_allowed_one_by_one(op):
    op.configure(views=["overview", "cron"])
    listed = {each["name"] for each in op.wire("owner", "status").ask("tools/list")["tools"]}
    assert listed == {"hermes_mission_overview", "hermes_mission_cron", "hermes_operator_policy"}
    assert "`vault` is not among" in op.refusal("mission_vault", level="owner")
    assert (list((overview := op("mission_overview"))["counts"]), overview["health"]) == (["cron"], None)
