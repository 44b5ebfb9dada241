import base64
import io
import os
import signal
import subprocess

import pytest
from PIL import Image

from tests.support.machine import until
from tests.support.mcp_wire import Wire

pytestmark = pytest.mark.needs("Xvfb", "xterm", "xdotool", "xmodmap", "tesseract")

ALLOW = 'permit (principal, action, resource == System::"keryx:desktop");'
PACING = {
    "hasty": {"words_per_minute": 300, "typos": 0.2, "reading_seconds": 0, "seed": 3},
    "slow": {"words_per_minute": 30, "typos": 0},
}


class Desktop:
    """A terminal on a display of its own. It writes down the lines that it is given, and what the mouse does."""

    def __init__(self, desk, folder):
        self.desk, self.file = desk, folder / "typed"
        command = ["Xvfb", "-displayfd", "1", "-screen", "0", "900x500x24", "-noreset"]
        self.server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        self.display = f":{int(self.server.stdout.readline())}"
        self.env = os.environ | {"DISPLAY": self.display, "LC_ALL": "C.UTF-8"}
        script = rf"printf '\n\n   Press the Launch button\n\033[?9h'; stty -icanon; cat > {self.file}"
        looks = ["-fa", "DejaVu Sans Mono", "-fs", "14", "-bg", "white", "-fg", "black", "-geometry", "70x20+0+0"]
        self.window = subprocess.Popen(["xterm", "-wf", *looks, "-e", "sh", "-c", script], env=self.env)
        until(self.file.exists)
        desk.declare(settings={"desktop": {"display": self.display, "projects": [desk.project], "pacing": PACING}})

    @property
    def got(self):
        return self.file.read_text(errors="replace")

    def put_pointer_at(self, x, y):
        subprocess.run(["xdotool", "mousemove", str(x), str(y)], env=self.env, check=True)

    def xmodmap(self, *words):
        return subprocess.check_output(["xmodmap", *words], env=self.env, text=True)

    def use(self, tool, token=None, **arguments):
        wire = Wire(self.desk.hub, token or self.desk.agent)
        wire.path = "/mcp?toolsets=desktop"
        result = wire.ask("tools/call", name=f"desktop_{tool}", arguments=arguments)
        return result | result.get("structuredContent", {})


@pytest.fixture
def desktop(desk, tmp_path):
    desktop = Desktop(desk, tmp_path)
    yield desktop
    for process in (desktop.window, desktop.server):
        process.terminate()
        process.wait()


def test_a_scroll_that_is_sent_twice_asks_once_and_can_be_given_again_once_done(desk, desktop):
    first, second = (desktop.use("scroll", direction="down") for _ in range(2))
    assert (second["action_id"], second["repeated"]) == (first["action_id"], True)
    desk.decide(action := {"id": first["action_id"]})
    assert desk.outcome(action)["status"] == "succeeded"
    assert desktop.use("scroll", direction="down")["action_id"] != first["action_id"]


def test_text_is_found_by_ocr_and_clicked_and_all_is_journalled(desk, desktop):
    desk.policy(ALLOW)
    (match,) = until(lambda: desktop.use("find_text", text="launch BUTTON")["matches"])
    assert desktop.use("click", x=match["x"], y=match["y"], pacing="hasty")["done"]
    until(lambda: len(desktop.got) == 6)
    assert (ord(desktop.got[4]) - 32, ord(desktop.got[5]) - 32) == (20, 3)  # the column and the row of its middle
    assert desktop.use("scroll", direction="down")["done"] and desktop.use("move", x=5, y=5)["done"]
    assert Image.open(io.BytesIO(base64.b64decode(desktop.use("screenshot")["content"][1]["data"]))).size == (900, 500)
    events = desk.hub.request("GET", "/v1/events?kind=desktop.seen,action.succeeded", token=desk.first)[1]["events"]
    assert [each["data"].get("by") or each["data"]["action"].partition(".")[2] for each in events][-5:] == [
        "find_text", "click", "scroll", "move", "screenshot",
    ]  # fmt: skip


def test_input_waits_for_a_person_and_arrives_once_as_text(desk, desktop):
    text = "--help exec $(id) é\n"
    asked = desktop.use("type", text=text)
    assert (asked["status"], desktop.got) == ("waiting", "")
    desk.decide({"id": asked["action_id"]})
    until(lambda: desktop.got == text)
    assert desktop.use("type", text=text)["repeated"]
    desk.policy(ALLOW)
    assert desktop.use("key", keys="shift+a", count=2)["done"]
    until(lambda: desktop.got == text + "AA")
    assert desktop.use("key", keys="NoSuchKey")["status"] == "failed"
    assert desktop.use("click", x=900, y=10)["status"] == "failed"
    assert desktop.use("type", text="x", pacing="nobody")["status"] == "denied"


def test_a_busy_window_gets_every_character_in_its_case(desk, desktop):
    desk.policy(ALLOW)
    desktop.window.send_signal(signal.SIGSTOP)
    try:
        assert desktop.use("type", text="aéÉ日пП±€😀é\n")["done"]
    finally:
        desktop.window.send_signal(signal.SIGCONT)
    until(lambda: desktop.got.endswith("\n"))
    assert desktop.got == "aéÉ日пП±€😀é\n"


def test_more_characters_than_there_are_spare_keys_arrive_and_no_other_key_changes(desk, desktop):
    desk.policy(ALLOW)
    keys = {key for key in desktop.xmodmap("-pke").splitlines() if not key.endswith("=")}
    lines = ["".join(chr(first + each) for each in range(20)) + "\n" for first in (0x4E00, 0x410)]
    for line in lines:
        assert desktop.use("type", text=line)["done"]
    until(lambda: desktop.got.count("\n") == 2)
    assert desktop.got == "".join(lines) and keys < set(desktop.xmodmap("-pke").splitlines())


def test_nothing_is_typed_if_a_character_can_get_no_key(desk, desktop):
    desk.policy(ALLOW)
    for key in desktop.xmodmap("-pke").splitlines():
        if key.endswith("="):
            desktop.xmodmap("-e", f"{key} F20")
    refused = desktop.use("type", text="café")
    assert refused["status"] == "failed" and "no spare key" in str(refused)
    assert desktop.use("type", text="tea\n")["done"]
    until(lambda: desktop.got.endswith("\n"))
    assert desktop.got == "tea\n"


def test_paced_typing_corrects_its_typos(desk, desktop):
    desk.policy(ALLOW)
    assert desktop.use("type", text="the quick brown fox jumps\n", pacing="hasty")["done"]
    until(lambda: desktop.got.endswith("\n"))
    shown = ""
    for key in desktop.got:
        shown = shown[:-1] if key in "\b\x7f" else shown + key
    assert shown == "the quick brown fox jumps\n" != desktop.got


def test_the_corner_stops_input_that_is_under_way_and_all_that_follows(desk, desktop):
    action = {"id": desktop.use("type", text="a" * 200, pacing="slow")["action_id"]}
    desk.decide(action)
    until(lambda: desktop.got)
    desktop.put_pointer_at(0, 0)
    stopped = desk.outcome(action)
    assert stopped["status"] == "failed"
    until(lambda: f"after {len(desktop.got)} of 200" in stopped["result"]["output"])
    desk.policy(ALLOW)
    assert "Nothing was done: the pointer is in the fail-safe corner" in str(desktop.use("move", x=50, y=50))


def test_it_is_off_by_default_and_closed_to_other_projects(desk, desktop):
    stranger = desk.hub.outsider("agent")
    assert "not among `projects`" in str(desktop.use("screenshot", token=stranger))
    assert desk.post({"keys": "a"}, stranger, "keryx:desktop.key")[1]["status"] == "denied"
    desk.declare()
    assert "names no `display`" in str(desktop.use("screenshot"))
    assert desk.post({"keys": "a"}, name="keryx:desktop.key")[1]["status"] == "denied"
