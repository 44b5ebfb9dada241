"""Web, vision and finance: one turn of real Hermes, with one toolset or none."""

import base64
import json

import pytest

from tests.support.gate import Receiver
from tests.support.machine import terminal, write_files
from tests.support.operator import Operator
from tests.support.scripted_model import ScriptedModel

pytestmark = pytest.mark.needs("hermes")
PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
EVIDENCE = {
    "schema": "finance.evidence/v1",
    "request_id": "r1",
    "intent": "Can I afford it?",
    "as_of": "2026-01-01",
    "coverage": {"status": "complete"},
    "facts": {"cash": 900},
    "ambiguities": [],
    "assumptions": [],
    "quality_flags": [],
    "sensitivity": "financial-confidential",
}


@pytest.fixture
def op(desk, tmp_path):
    model = ScriptedModel(log_path=tmp_path / "requests").in_background()
    yield Operator(desk, model, tmp_path)
    model.shutdown()


def sent(op):
    return [
        each
        for line in op.model.log_path.read_text().splitlines()
        if (each := json.loads(line)["body"]) and "messages" in each
    ]


def offered(op):
    return {tool["function"]["name"] for request in sent(op) for tool in request.get("tools", ())}


def test_the_web_is_searched_and_read_with_the_profiles_provider_and_no_other_tool(op):
    provider = Receiver(
        reply=json.dumps(
            {"results": [{"title": "Tea", "url": "http://127.0.0.1/t", "content": "Steep", "raw_content": "Steep it"}]}
        ).encode()
    )
    home = write_files(
        op.add_profile("web"), {".env": f"TAVILY_API_KEY=tvly-12345678\nTAVILY_BASE_URL={provider.url}\n"}
    )
    config = (home / "config.yaml").read_text().replace("security:\n", "security:\n  allow_private_urls: true\n")
    write_files(home, {"config.yaml": config + "web: {backend: tavily}\n"})
    op.configure(web_profile="web")
    op.model.default = [terminal("env"), {"tool": "web_search", "args": {"query": "tea"}}, {"say": "Steep it."}]
    found = op.answer("web_search", level="read_only", query="tea")
    assert found["answer"] == "Steep it." and "http://127.0.0.1/t" in found["output"]
    op.model.default = [{"tool": "web_extract", "args": {"urls": [f"{provider.url}/t"]}}, {"say": "Read."}]
    assert "Steep it" in op.answer("web_extract", urls=[f"{provider.url}/t"])["output"]
    assert [each.path for each in provider.requests] == ["/search", "/extract"]
    assert offered(op) == {"web_search", "web_extract"} and "tvly-" not in op.model.log_path.read_text()


def test_an_answer_without_a_search_is_an_error(op):
    op.model.default = [{"say": "I found three pages.", "always": True}]
    answer = op.answer("web_search", query="tea")
    assert answer["answer"] is None and "no successful call to web_search" in answer["error"]


def test_an_image_in_an_allowed_folder_is_looked_at(op):
    write_files(op.work, {"my dot.png": PIXEL})
    op.model.default = [
        {"tool": "vision_analyze", "args": {"image_url": "image.png", "question": "What?"}},
        {"say": "A dot."},
    ]
    assert op.answer("vision_analyze", image_url="my dot.png")["answer"] == "A dot."
    assert offered(op) == {"vision_analyze"} and base64.b64encode(PIXEL).decode() in json.dumps(sent(op))
    assert "reach only" in op.refusal("vision_analyze", image_url="file:///etc/hostname")


def test_a_finance_analysis_has_no_tool_and_must_answer_its_request(op):
    assert "no profile `finance`" in op.refusal("finance_analyze", evidence_json=json.dumps(EVIDENCE))
    op.add_profile("finance")
    for wrong, cause in [({"facts": [{"api_key": "x"}]}, "api_key"), ({"coverage": {}}, "coverage.status")]:
        assert cause in op.refusal("finance_analyze", evidence_json=json.dumps(EVIDENCE | wrong))
    decision = {"schema": "finance.decision/v1", "request_id": "r1", "recommendation": "Yes"}
    op.model.default = [{"say": f"```json\n{json.dumps(decision)}\n```", "always": True}]
    answers = [
        op.answer("finance_analyze", evidence_json=json.dumps(EVIDENCE | {"request_id": each})) for each in ("r1", "r2")
    ]
    assert answers[0]["output"] == decision and "not a finance.decision" in answers[1]["error"] and offered(op) == set()
    assert "afford" not in json.dumps(op.hub.get({"id": answers[0]["job_id"]}))
