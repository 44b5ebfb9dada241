"""The fields that Keryx reads from a forge's answers, under each forge's names for them."""

from typing import Any

from pydantic import AliasChoices, AliasPath, ConfigDict, Field

from keryx.core.records import Record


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
