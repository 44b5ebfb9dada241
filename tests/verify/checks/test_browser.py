import hashlib

import pytest

from tests.support.browser import chromium, expect, sign_in
from tests.support.machine import repository

pytestmark = pytest.mark.needs("chromium", "sandbox")

PAGE = """<input id=n><button onclick="out.textContent = 'Total: ' + (n.value - 2)">Double</button><p id=out></p>"""
FIX = "sed -i 's/n.value - 2/n.value * 2/' index.html"
CHECK = {
    "kind": "browser",
    "start": "python -m http.server 8123 --bind 127.0.0.1",
    "url": "http://127.0.0.1:8123/",
    "steps": [{"type": 21, "into": "#n"}, {"click": "text=Double"}],
    "expect": "Total: 42",
    "step_seconds": 2,
}


@pytest.fixture
def app(desk, tmp_path):
    desk.declare(settings={"workspaces": [str(tmp_path)]})
    return repository(tmp_path / "app", {"index.html": PAGE})


def test_a_page_that_works_is_verified_and_its_screenshot_is_kept_and_shown(desk, app):
    task = desk.ended(desk.submit(FIX, app, checks=[CHECK]))
    assert (task["verdict"], task["checks"][0]["passed_before"]) == ("verified", False)
    png = desk.hub.request("GET", f"/v1/tasks/{task['id']}/artifacts/check-1.png")[1]
    assert png.startswith(b"\x89PNG") and hashlib.sha256(png).hexdigest() == task["artifacts"][0]["sha256"]
    with chromium() as browser:
        sign_in(page := browser.new_page(), desk, f"/tasks/{task['id']}")
        expect(page.locator("img.shot")).to_have_js_property("naturalWidth", 1280)


@pytest.mark.parametrize(
    ("goal", "changes", "verdict", "words"),
    [
        ("echo '<p hidden>Total: 42</p>' >> index.html", {}, "refuted", "Total: 19"),
        ("touch a", {"url": "http://127.0.0.1:8123/x", "steps": [], "expect": "not found"}, "refuted", "status 404"),
        (FIX, {"start": "exit 1"}, "refuted", "nothing answers"),
        (FIX, {"steps": [{"click": "###"}]}, "unproven", "###"),
    ],
)
def test_a_page_that_does_not_work_is_not_verified(desk, app, goal, changes, verdict, words):
    task = desk.ended(desk.submit(goal, app, checks=[CHECK | changes], max_attempts=1))
    assert task["verdict"] == verdict and words in str(task["findings"])
    assert len(task["artifacts"]) == ("start" not in changes)


def test_without_a_browser_the_task_is_refused_before_any_work(desk):
    desk.declare(settings={"browser": {"program": "/nowhere/chromium"}})
    status, answer = desk.hub.request("POST", "/v1/tasks", {"goal": "true", "runner": "shell", "checks": [CHECK]})
    assert status == 503 and "/nowhere/chromium is not installed" in answer["error"]["message"]
