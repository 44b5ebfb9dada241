"""How the forges' APIs differ, in their paths and in the fields of their answers, and which one a server has."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from pydantic import AliasChoices, AliasPath, ConfigDict, Field

from keryx.core.errors import InvalidInput
from keryx.core.records import Record
from keryx.forges.addresses import Address, known_kind
from keryx.forges.client import Answer, send

_DEEPEST_GITLAB_ROOT = 2


@dataclass(frozen=True)
class Kind:
    name: str
    api: str
    """The API's path below the front page."""
    probe: str
    """A path below `api` whose answer, with no login, `is_its_answer` recognises."""
    is_its_answer: Callable[[Answer], bool]
    open_pulls: str
    """The path that lists open pull requests, by branch where the forge can."""
    comments: str
    """The path below an issue that lists its comments, oldest first."""
    pull_page: str
    issue_page: str = "issues"
    pulls: str = "pulls"
    update_method: str = "PATCH"
    head_field: str = "head"
    base_field: str = "base"
    body_field: str = "body"
    has_draft_titles: bool = True
    has_quick_actions: bool = False
    pages_comments: bool = True

    def repository_api(self, address: Address, root_depth: int) -> str:
        repository = "/".join(address.path[root_depth:])
        api = f"{address.url(root_depth)}/{self.api}"
        if self.name == "gitlab":
            return f"{api}/projects/{quote(repository, safe='')}"
        if self.name == known_kind(address.host) == "github":
            api = f"https://api.{address.host}"
        return f"{api}/repos/{repository}"


def _field(answer: Answer, name: str) -> str:
    return str(answer.data.get(name, "")) if isinstance(answer.data, dict) else ""


GITEA = Kind(
    "gitea",
    api="api/v1",
    probe="version",
    is_its_answer=lambda answer: bool(_field(answer, "version") or re.search("signed.in", _field(answer, "message"))),
    open_pulls="pulls?state=open&limit=50",
    comments="comments",
    pull_page="pulls",
    pages_comments=False,
)
GITLAB = Kind(
    "gitlab",
    api="api/v4",
    probe="version",
    is_its_answer=lambda answer: _field(answer, "message") == "401 Unauthorized",
    open_pulls="merge_requests?state=opened&source_branch={head}&per_page=100",
    comments="notes?sort=asc&order_by=created_at&per_page=100",
    pull_page="-/merge_requests",
    issue_page="-/issues",
    pulls="merge_requests",
    update_method="PUT",
    head_field="source_branch",
    base_field="target_branch",
    body_field="description",
    has_quick_actions=True,
)
GITHUB = Kind(
    "github",
    api="api/v3",
    probe="meta",
    is_its_answer=lambda answer: "x-github-enterprise-version" in answer.headers,
    open_pulls="pulls?state=open&head={owner}:{head}&per_page=100",
    comments="comments?per_page=100",
    pull_page="pull",
    has_draft_titles=False,
)


def identify(address: Address) -> tuple[Kind, int]:
    """Return the forge's kind, and how many parts of the address lead to its front page.

    The server is asked, with no login, only if the host and the config leave a choice.
    """
    named = known_kind(address.host) or (address.config and address.config.kind)
    named = "gitea" if named == "forgejo" else named
    spare = len(address.path) - 2  # what OWNER/NAME leaves is the forge's own path, or GitLab's subgroups
    choices = [(GITEA, spare), *((GITLAB, depth) for depth in range(min(spare, _DEEPEST_GITLAB_ROOT) + 1))]
    choices.append((GITHUB, spare))
    if address.root_depth is not None:
        choices = [(kind, address.root_depth) for kind in (GITEA, GITLAB, GITHUB)]
    choices = [
        (kind, depth) for kind, depth in choices if named in (None, kind.name) and (kind is GITLAB or depth == spare)
    ]
    if named and len(choices) == 1:
        return choices[0]
    if named and not choices:
        raise InvalidInput(f"{address.url()} is not a repository of the form OWNER/NAME; correct the remote's URL")
    for kind, depth in choices:
        if kind.is_its_answer(send("GET", f"{address.url(depth)}/{kind.api}/{kind.probe}")):
            return kind, depth
    raise InvalidInput(
        f"{address.url(0)} does not answer as GitHub, GitLab, Gitea or Forgejo; "
        f'if it is one, set `kind` and `url` under `[forges."{address.host}"]` in config.toml'
    )


def _at(*paths: str) -> AliasChoices:
    return AliasChoices(*(AliasPath(*path.split(".")) for path in paths))


class _Answer(Record):
    model_config = ConfigDict(extra="ignore")


class PullRequest(_Answer):
    number: int = Field(validation_alias=_at("number", "iid"))
    title: str
    body: str | None = Field(None, validation_alias=_at("body", "description"))
    head: str = Field("", validation_alias=_at("head.ref", "source_branch"))
    base: str = Field("", validation_alias=_at("base.ref", "target_branch"))
    head_repository: int | None = Field(None, validation_alias=_at("head.repo.id", "source_project_id"))
    """None if it was a fork that has been deleted."""
    base_repository: int = Field(validation_alias=_at("base.repo.id", "target_project_id"))


class Post(_Answer):
    author: str = Field("a deleted user", validation_alias=_at("user.login", "author.username"))
    body: str | None = Field(None, validation_alias=_at("body", "description"))


class IssuePost(Post):
    title: str
    pull_request: Any = None
    """GitHub and Gitea number pull requests among the issues, and set this for them."""


class Comment(Post):
    system: bool = False
    """GitLab's record of a change, such as a new label."""
    internal: bool | None = Field(False, validation_alias=_at("internal", "confidential"))
    """In GitLab, for the project's members alone."""
