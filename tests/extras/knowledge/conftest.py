import pytest

from keryx.core.errors import Unavailable
from keryx.core.home import Home
from keryx.extras.knowledge.library import Embedder
from keryx.extras.settings import KnowledgeConfig
from tests.support.machine import require, write_files


@pytest.fixture(scope="session")
def embedding_model(tmp_path_factory):
    try:
        Embedder(Home(tmp_path_factory.mktemp("model")), KnowledgeConfig().model, None).of_query("fetch it")
    except Unavailable as error:
        require(str(error))


class KnowledgeBase:
    """A folder of documents in a project of its own. Search is by full text, until `configure` says otherwise."""

    def __init__(self, desk, folder):
        self.desk, self.hub, self.folder = desk, desk.hub, folder / "docs"
        self.configure(embeddings=False)

    def configure(self, **knowledge):
        self.desk.declare(settings={"knowledge": knowledge, "workspaces": [str(self.folder.parent)]})

    def add(self, files=()):
        write_files(self.folder, dict(files))
        return self.hub.json("knowledge add", self.folder, "--project", self.desk.project)

    def post(self, tool, token=None, **arguments):
        return self.hub.request(
            "POST", f"/v1/tools/knowledge_{tool}", {"arguments": arguments}, token or self.desk.agent
        )

    def ask(self, tool, token=None, **arguments):
        status, answer = self.post(tool, token, **arguments)
        assert status == 200, answer
        return answer["result"]

    def places(self, query):
        hits = self.ask("search", query=query)["hits"]
        return [f"{each['source'].removeprefix(f'{self.folder}/')}:{each['line']}" for each in hits]


@pytest.fixture
def shared(desk, tmp_path):
    return KnowledgeBase(desk, tmp_path)
