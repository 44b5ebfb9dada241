"""Cron jobs and the gateway, with the Hermes that has to run them."""

import json
import os
import signal

import pytest

from tests.support.machine import script, until, write_files

pytestmark = pytest.mark.needs("hermes")


def outputs(home):
    return [file.read_text() for file in home.glob("cron/output/*/*")]


def test_hermes_runs_the_job_that_was_created_and_a_retry_makes_no_second(op):
    (op.home / "active_profile").write_text(op.add_profile("other").name)
    job = {
        "schedule": "every 2h",
        "prompt": "-p other " + script([{"say": "Tea is ready."}]),
        "name": "--tea",
        "model_name": "priced",
        "enabled_toolsets": ["todo"],
    }
    creation = op.do("cron_create", level="cron", **job)
    assert op("cron_create", level="cron", dry_run=False, **job)["action_id"] == creation["id"]
    (stored,) = op("cron_list")["jobs"]
    assert (stored["name"], stored["model"], stored["enabled_toolsets"]) == ("--tea", "priced", ["todo"])
    op.do("cron_run", job_id="--tea")
    assert [text.rstrip().endswith("Tea is ready.") for text in outputs(op.home)] == [True]
    assert [each["model"] for each in op("session_list")["sessions"]] == ["priced"]
    op.undo(creation)
    assert op("cron_status")["jobs"] == 0


def test_a_job_that_could_not_run_is_refused_in_the_dry_run(op):
    assert "Invalid schedule" in op.refusal("cron_create", schedule="on Mondays", prompt="x")
    wrong = [
        ({"skills": ["no"]}, "no skill"),
        ({"script": "no.py"}, "no script"),
        ({"context_from": ["a"]}, "no cron job"),
        ({"workdir": "/"}, "reach only"),
    ]
    assert [
        cause for more, cause in wrong if cause not in op.refusal("cron_create", schedule="1h", prompt="x", **more)
    ] == []
    assert not (op.home / "cron").exists()
    write_files(op.home, {"cron/jobs.json": json.dumps({"jobs": [{"id": "old", "schedule": "every 2h"}]})})
    assert "job old has bare text" in json.dumps(op("operator_doctor"))
    write_files(op.home, {"cron/jobs.json": "{"})
    assert "not JSON" in op.refusal("cron_list")


def test_a_job_moves_only_if_its_copy_works(op):
    target = write_files(op.add_profile("shop"), {"scripts/tea.sh": "exit 3"})
    write_files(op.home, {"scripts/tea.sh": "echo brewed"})
    op.hermes("cron", "create", "0 9 1 1 *", "--script", "tea.sh", "--no-agent", "--name", "tea")
    move = {"source_profile": "default", "target_profile": "shop", "job_id": "tea", "test_run_target": True}

    def enabled():
        return [
            [job["enabled"] for job in op("cron_list", profile=each, include_disabled=True)["jobs"]]
            for each in ("default", "shop")
        ]

    assert (op.outcome("cron_move", **move)["status"], enabled()) == ("failed", [[True], []])
    write_files(target, {"scripts/tea.sh": "echo brewed"})
    moved = op.do("cron_move", **move)
    assert enabled() == [[False], [True]] and "brewed" in outputs(target)[0]
    assert "has that job already" in op.refusal(
        "cron_copy", source_profile="default", target_profile="shop", job_id="tea"
    )
    op.undo(moved)
    assert enabled() == [[True], []]
    op.do("cron_pause", job_id="tea", reason="Holiday")
    assert op("cron_list", include_disabled=True)["jobs"][0]["paused_reason"] == "Holiday"


def test_the_gateway_is_started_and_then_replaced(op):
    write_files(op.home, {"gateway_state.json": json.dumps({"pid": os.getpid(), "gateway_state": "running"})})
    assert not op("gateway_status")["running"]
    pids = []
    try:
        for level in ("workspace", "owner"):
            op.do("gateway_restart", level=level)
            pids.append(op("gateway_status")["pid"])
            # Once its start is over it stops quickly, which is when Hermes 0.22's own restart leaves none running.
            until(lambda: (op.home / "logs/gateway.log").read_text().count("Press Ctrl+C to stop") == len(pids))
        assert len(set(pids)) == 2 and op("cron_status")["gateway_running"]
    finally:
        if pid := op("gateway_status")["pid"]:
            os.kill(pid, signal.SIGKILL)
    until(lambda: not op("gateway_status")["running"])
