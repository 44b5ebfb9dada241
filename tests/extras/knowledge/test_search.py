import subprocess
import sys

import pytest

from tests.support.mcp_wire import Wire

DOCS = {
    "cars.md": "The automobile needs new tyres and an oil change.",
    "cooking.md": "Simmer the onions in butter, then add the rice.",
    "garage.md": "Vehicle servicing: replace the tyres, change the engine oil. See [cars](cars.md).",
}


@pytest.mark.parametrize("index", ["numpy", "faiss"])
def test_embeddings_find_what_shares_no_word_and_follow_changes(shared, embedding_model, index):
    shared.add(DOCS)
    assert shared.places("recipe for risotto") == []
    shared.configure(index=index)
    assert "Nothing is embedded" in shared.ask("search", query="rice")["note"]
    assert shared.add()["embedded"] == 3
    assert (shared.places("recipe for risotto"), shared.ask("search", query="rice")["mode"]) == (
        ["cooking.md:1"],
        "hybrid",
    )
    assert shared.add({"cooking.md": None, "paella.md": "A Spanish dish of rice with saffron."})["embedded"] == 1
    assert shared.places("recipe for risotto") == ["paella.md:1"]
    around = shared.ask("neighbours", entity=str(shared.folder / "cars.md"))["relations"]
    garage = str(shared.folder / "garage.md")
    assert [(each["relation"], garage in each.values()) for each in around] == [
        ("links_to", True),
        ("similar_to", True),
    ]


def test_without_its_model_search_is_full_text_and_says_so(shared, tmp_path):
    shared.configure(model_folder=str(tmp_path / "nowhere"))
    assert "did not load" in shared.add(DOCS)["note"]
    found = shared.ask("search", query="onion")
    assert (found["mode"], len(found["hits"])) == ("full_text", 1) and found["note"]


def test_with_no_extra_text_is_searched_and_a_pdf_waits_for_it(shared):
    hide = "import sys; sys.modules.update(dict.fromkeys(['fastembed', 'numpy', 'markitdown', 'faiss']))"
    shared.configure()
    shared.folder.mkdir()
    (shared.folder / "a.html").write_text("<p>newt")
    (shared.folder / "b.md").write_text("newt")
    words = ["knowledge", "add", shared.folder, "--project", shared.desk.project]
    command = [sys.executable, "-c", f"{hide}; from keryx.__main__ import main; main()", *words]
    assert "`knowledge` extra" in subprocess.run(command, env=shared.hub.env, capture_output=True, text=True).stderr
    shared.configure(embeddings=False)
    assert shared.places("newt") == ["b.md:1"]
    shared.add()
    assert sorted(shared.places("newt")) == ["a.html:1", "b.md:1"]


def test_a_query_is_only_words(shared):
    shared.add(DOCS | {"near.md": "near not 東京タワー"})
    queries = ['"onions* OR', "NEAR(", "onions') & !:* --", "東京", "?!"]
    assert [shared.places(each) for each in queries] == [
        ["cooking.md:1"],
        ["near.md:1"],
        ["cooking.md:1"],
        ["near.md:1"],
        [],
    ]


def test_a_rare_word_outranks_common_ones_and_common_ones_alone_still_find(shared):
    filler = ("server request " * 60 + "\n\n") * 3_100
    shared.add({"filler.txt": filler, "one.txt": "a server with a gasket"})
    assert shared.places("server request gasket")[0] == "one.txt:1"
    assert len(shared.places("server request")) == 10


def test_a_project_sees_only_its_own_over_mcp_and_the_command_line(shared):
    shared.add(DOCS)
    stranger = shared.hub.outsider("admin")
    for token, count in ((shared.desk.agent, 1), (stranger, 0)):
        wire = Wire(shared.hub, token)
        wire.path = "/mcp?toolsets=knowledge"
        found = wire.ask("tools/call", name="knowledge_search", arguments={"query": "onions"})["structuredContent"]
        assert len(found["hits"]) == count
    asked = {"arguments": {"query": "onions"}, "project": shared.desk.project}
    assert shared.hub.request("POST", "/v1/tools/knowledge_search", asked, stranger)[0] == 403
    shown = shared.hub.keryx("knowledge", "search", "onions", "--project", shared.desk.project).stdout
    assert shown.startswith(f"{shared.folder}/cooking.md:1\n    Simmer")


def test_a_hub_that_uses_none_of_it_loads_none_of_it():
    code = "import sys, keryx.app.serve, keryx.api.routes, keryx.extras.calls; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {"numpy", "fastembed", "faiss", "markitdown", "playwright", "PIL", "pluggy", "installer", "mcp"}.isdisjoint(
        loaded
    )


def test_a_query_that_is_not_utf_8_is_refused_as_bad_input(hub):
    done = hub.keryx("knowledge", "search", "café".encode("latin-1"))
    assert (done.returncode, done.stderr) == (2, "keryx: an argument is not valid UTF-8\n")
