"""Reviewers: another runner, read-only, or a model behind an OpenAI-compatible endpoint."""

import http.client
import json
import os
import threading
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from keryx.core.cost import Cost
from keryx.core.errors import Unavailable
from keryx.core.records import first_line
from keryx.runners.instructions import Instructions
from keryx.runners.pool import Runners
from keryx.runners.protocol import AgentTurn, Assignment, SilentObserver
from keryx.runners.registry import RunnerPoolSettings
from keryx.runners.settings import ReviewerConfig

Spent = Callable[[Cost], None]


def reviewers(
    config: RunnerPoolSettings, runners: Runners, worker: Assignment, result: str, stop: threading.Event, spent: Spent
) -> dict[str, Callable[[str], str]]:
    """Return a function that asks each possible reviewer of `worker`, by the reviewer's name."""

    def ask_runner(name: str, prompt: str) -> str:
        assignment = Assignment(name, worker.base, worker.toolchain, read_only=True, project=worker.project)
        agent = runners.open(assignment, result, stop)
        try:
            timeout = agent.runner.config.timeout_seconds
            return agent.session.take_turn(AgentTurn(Instructions(goal=prompt), timeout, stop, _SpendOnly(spent)))
        finally:
            agent.close()

    found: dict[str, Callable[[str], str]] = {name: partial(ask_runner, name) for name in config.runners}
    found |= {name: partial(ask_model, each, spent) for name, each in config.reviewers.items()}
    found.pop(worker.runner, None)
    return found


@dataclass(frozen=True)
class _SpendOnly(SilentObserver):
    """Passes on only the cost, since a reviewer's tool calls do not belong in the worker's log."""

    on_spent: Spent

    def spent(self, cost: Cost) -> None:
        self.on_spent(cost)


class _NoRedirect(urllib.request.HTTPRedirectHandler):
    """Refuses redirects, which would carry the API key to another host."""

    def redirect_request(self, *args: Any, **kwargs: Any) -> None:
        return None


def ask_model(config: ReviewerConfig, spent: Spent, prompt: str) -> str:
    headers = {"Content-Type": "application/json"}
    if config.api_key_env:
        if config.api_key_env not in os.environ:
            raise Unavailable(f"${config.api_key_env} is not set")
        headers["Authorization"] = f"Bearer {os.environ[config.api_key_env]}"
    body = json.dumps({"model": config.model, "messages": [{"role": "user", "content": prompt}]}).encode()
    request = urllib.request.Request(f"{config.base_url.rstrip('/')}/chat/completions", body, headers)
    try:
        with urllib.request.build_opener(_NoRedirect).open(request, timeout=config.timeout_seconds) as response:
            answer = json.loads(response.read(4 << 20))
        text = str(answer["choices"][0]["message"]["content"])
        spent(Cost(tokens=(answer.get("usage") or {}).get("total_tokens")))
    except (OSError, http.client.HTTPException) as error:
        raise Unavailable(f"the model did not answer ({first_line(str(error), 300)})") from None
    except (ValueError, LookupError, TypeError, AttributeError):
        raise Unavailable("the endpoint's answer is not a chat completion") from None
    return text
