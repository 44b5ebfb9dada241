import pytest

from keryx.core.errors import TooLarge
from keryx.extras.knowledge.graph import KnowledgeGraph
from keryx.extras.knowledge.records import Relation
from keryx.extras.settings import Rule
from tests.support.machine import repository

RULES = [
    {"when": ["depends_on", "depends_on"], "then": "depends_on"},
    {"when": "depends_on", "then": "needed_by", "inverse": True},
]


def triples(answer):
    return [(each["subject"], each["relation"], each["object"]) for each in answer["relations"]]


def test_a_fact_keeps_its_source_and_only_its_author_or_a_person_forgets_it(shared, embedding_model):
    shared.configure()
    said = {"text": "Releases go out on Tuesdays.", "about": ["Shop"], "cites": "handbook.md"}
    fact = shared.ask("remember", **said)
    assert shared.ask("remember", **said) == fact
    (hit,) = shared.ask("recall", query="which weekday is the launch")["hits"]
    assert [hit[name] for name in ("kind", "by", "cites", "source")] == ["fact", "robot", "handbook.md", fact["source"]]
    assert triples(shared.ask("neighbours", entity="shop")) == [(fact["source"], "about", "Shop")]
    other, viewer = (shared.hub.token(role + "2", role, shared.desk.project) for role in ("agent", "viewer"))
    assert shared.post("remember", viewer, text="x")[0] == shared.post("forget", other, source=fact["source"])[0] == 403
    shared.ask("forget", shared.desk.first, source=fact["source"])
    assert shared.ask("recall", query="releases")["hits"] == shared.ask("neighbours", entity="shop")["relations"] == []


def test_rules_infer_with_their_sources_and_what_they_infer_goes_with_its_premise(shared):
    shared.configure(embeddings=False, rules=RULES)
    chain = [("shop", "api"), ("API", "db"), ("db", "shop")]
    facts = [shared.ask("relate", subject=a, relation="depends_on", object=b)["source"] for a, b in chain]
    shared.ask("relate", subject="db", relation="runs_on", object="host-1")
    around = shared.ask("neighbours", entity="shop")
    inferred = dict(zip(triples(around), around["relations"], strict=True))["shop", "depends_on", "db"]
    assert (inferred["source"], inferred["because"]) == ("rule depends_on + depends_on => depends_on", facts[:2])
    assert ("api", "needed_by", "shop") in triples(around)
    assert triples(shared.ask("path", start="shop", end="host-1"))[1:] == [("db", "runs_on", "host-1")]
    for source in facts[1:]:
        shared.ask("forget", source=source)
    assert triples(shared.ask("path", start="shop", end="host-1")) == []
    assert len(triples(shared.ask("neighbours", entity="shop", depth=4))) == 2


def test_rules_that_give_too_much_are_refused():
    chain = [Relation(subject=str(n), relation="a", object=str(n + 1), source="s") for n in range(400)]
    with pytest.raises(TooLarge, match="50,000"):
        KnowledgeGraph(chain, [Rule(when=("a", "a"), then="a")])


def test_a_verified_task_is_remembered_with_its_receipt_and_a_refuted_one_only_as_a_warning(shared):
    def recalled():
        return {each["source"][5:]: each for each in shared.ask("recall", query="kettle")["hits"]}

    desk, hidden = shared.desk, {"run": "test -f swordfish", "hidden": True}
    good = desk.ended(desk.submit("touch kettle; echo I am brilliant | tr a-z A-Z", checks=["test -f kettle"]))
    bad = desk.ended(desk.submit("touch kettle", checks=["test -f lid", hidden], max_attempts=1))
    desk.ended(desk.submit("touch kettle"))
    assert desk.ended(desk.submit("touch kettle", checks=["true"], require="no-regression"))["verdict"] == "verified"
    found = recalled()
    assert {name: (each["kind"], each["receipt"]) for name, each in found.items()} == {
        good["id"]: ("task", good["receipt"]),
        bad["id"]: ("warning", bad["receipt"]),
    }
    assert "test -f lid" in found[bad["id"]]["text"] and "swordfish" not in str(found) and "BRILLIANT" not in str(found)
    assert shared.post("forget", source=f"task:{bad['id']}")[0] == 403
    assert shared.hub.post(good, "acceptance", desk.first, decision="rejected", note="wrong colour")[0] == 200
    assert recalled()[good["id"]]["kind"] == "warning"


def test_a_task_is_handed_context_that_its_evidence_records_and_never_a_hidden_file(shared):
    repository(shared.folder, {"notes.md": "The teapot holds 418 ml.", "held/answers.md": "teapot: swordfish"})
    shared.add()
    shared.ask("remember", text="The teapot is blue.")
    goal, terms = (
        'echo "$FOLLOW_UP" > seen # teapot',
        {"hidden_files": ["held/"], "checks": [{"run": "true", "hidden": True}]},
    )
    task = shared.desk.ended(shared.desk.submit(goal, shared.folder, recall=True, **terms))
    shared.add({"notes.md": None})
    for text in (shared.hub.evidence(task, "diff"), shared.hub.evidence(task, "context")):
        assert "notes.md:1" in text and "418 ml" in text and "by robot" in text and "swordfish" not in text
    assert shared.desk.ended(shared.desk.submit(goal, shared.folder))["pinned"] == []
