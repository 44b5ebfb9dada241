import pytest

from keryx.knowledge import Graph
from keryx.model.errors import TooLarge
from keryx.model.knowledge import Relation, Rule
from tests.support.machine import repository

RULES = [
    {"when": ["depends_on", "depends_on"], "then": "depends_on"},
    {"when": "depends_on", "then": "needed_by", "inverse": True},
]


def triples(answer):
    return [(each["subject"], each["relation"], each["object"]) for each in answer["relations"]]


def test_a_fact_keeps_its_source_and_only_its_author_or_a_person_forgets_it(shelf, embedding_model):
    shelf.configure()
    said = {"text": "Releases go out on Tuesdays.", "about": ["Shop"], "cites": "handbook.md"}
    fact = shelf.ask("remember", **said)
    assert shelf.ask("remember", **said) == fact
    (hit,) = shelf.ask("recall", query="which weekday is the launch")["hits"]
    assert [hit[name] for name in ("kind", "by", "cites", "source")] == ["fact", "robot", "handbook.md", fact["source"]]
    assert triples(shelf.ask("neighbours", entity="shop")) == [(fact["source"], "about", "Shop")]
    other, viewer = (shelf.hub.token(role + "2", role, shelf.desk.project) for role in ("agent", "viewer"))
    assert shelf.post("remember", viewer, text="x")[0] == shelf.post("forget", other, source=fact["source"])[0] == 403
    shelf.ask("forget", shelf.desk.first, source=fact["source"])
    assert shelf.ask("recall", query="releases")["hits"] == shelf.ask("neighbours", entity="shop")["relations"] == []


def test_rules_infer_with_their_sources_and_what_they_infer_goes_with_its_premise(shelf):
    shelf.configure(embeddings=False, rules=RULES)
    chain = [("shop", "api"), ("API", "db"), ("db", "shop")]
    facts = [shelf.ask("relate", subject=a, relation="depends_on", object=b)["source"] for a, b in chain]
    shelf.ask("relate", subject="db", relation="runs_on", object="host-1")
    around = shelf.ask("neighbours", entity="shop")
    inferred = dict(zip(triples(around), around["relations"], strict=True))["shop", "depends_on", "db"]
    assert (inferred["source"], inferred["because"]) == ("rule depends_on + depends_on => depends_on", facts[:2])
    assert ("api", "needed_by", "shop") in triples(around)
    assert triples(shelf.ask("path", start="shop", end="host-1"))[1:] == [("db", "runs_on", "host-1")]
    for source in facts[1:]:
        shelf.ask("forget", source=source)
    assert triples(shelf.ask("path", start="shop", end="host-1")) == []
    assert len(triples(shelf.ask("neighbours", entity="shop", depth=4))) == 2


def test_rules_that_give_too_much_are_refused():
    chain = [Relation(subject=str(n), relation="a", object=str(n + 1), source="s") for n in range(400)]
    with pytest.raises(TooLarge, match="50,000"):
        Graph(chain, [Rule(when=("a", "a"), then="a")])


def test_a_verified_task_is_remembered_with_its_receipt_and_a_refuted_one_only_as_a_warning(shelf):
    def recalled():
        return {each["source"][5:]: each for each in shelf.ask("recall", query="kettle")["hits"]}

    desk, hidden = shelf.desk, {"run": "test -f swordfish", "hidden": True}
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
    assert shelf.post("forget", source=f"task:{bad['id']}")[0] == 403
    assert shelf.hub.post(good, "acceptance", desk.first, decision="rejected", note="wrong colour")[0] == 200
    assert recalled()[good["id"]]["kind"] == "warning"


def test_a_task_is_handed_context_that_its_evidence_records_and_never_a_hidden_file(shelf):
    repository(shelf.folder, {"notes.md": "The teapot holds 418 ml.", "held/answers.md": "teapot: swordfish"})
    shelf.add()
    shelf.ask("remember", text="The teapot is blue.")
    goal, terms = (
        'echo "$FOLLOW_UP" > seen # teapot',
        {"hidden_files": ["held/"], "checks": [{"run": "true", "hidden": True}]},
    )
    task = shelf.desk.ended(shelf.desk.submit(goal, shelf.folder, recall=True, **terms))
    shelf.add({"notes.md": None})
    for text in (shelf.hub.evidence(task, "diff"), shelf.hub.evidence(task, "context")):
        assert "notes.md:1" in text and "418 ml" in text and "by robot" in text and "swordfish" not in text
    assert shelf.desk.ended(shelf.desk.submit(goal, shelf.folder))["pinned"] == []
