"""One message to a peer, followed to its end. Only reads are ever repeated."""

import asyncio
import contextlib
import json
import logging
import time
import uuid
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import httpx2
from a2a.client import A2ACardResolver, A2AClientError, Client, ClientConfig, ClientFactory
from a2a.helpers import get_data_parts
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    Message,
    Part,
    Role,
    SendMessageRequest,
    Task,
    TaskState,
    TaskStatus,
)
from a2a.utils.errors import InternalError, TaskNotCancelableError, TaskNotFoundError

from keryx.core.errors import Forbidden, KeryxError, Stopped, TooLarge, Unavailable
from keryx.core.records import first_line
from keryx.runners.a2a import PeerRunnerConfig
from keryx.runners.a2a.thread import Thread
from keryx.runners.failures import AttemptFailed
from keryx.runners.protocol import AgentTurn

logger = logging.getLogger(__name__)
_GRACE_SECONDS = 5
_POLL_SECONDS = (0.05, 2.0)
_READ_SECONDS = 60
_LOST_AFTER_SECONDS = 30
_MAX_ID_CHARACTERS = 1_000
_ENDED = {
    TaskState.TASK_STATE_COMPLETED: "completed",
    TaskState.TASK_STATE_FAILED: "failed",
    TaskState.TASK_STATE_REJECTED: "rejected",
    TaskState.TASK_STATE_CANCELED: "cancelled",
}
_WAITING = (TaskState.TASK_STATE_INPUT_REQUIRED, TaskState.TASK_STATE_AUTH_REQUIRED)
MAX_ANSWER_BYTES = 16 << 20
_BINDINGS = ["JSONRPC", "HTTP+JSON"]
# A peer may hold a call open until its work is done, so only the turn's own time limit bounds a read.
_TIMEOUT = httpx2.Timeout(None, connect=10)
_CARD_SECONDS = 10


@dataclass
class PeerAnswer:
    """The texts and files that a peer returned."""

    texts: list[str] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)
    """By the names that the peer gave them, which are yet to be checked."""

    @classmethod
    def of(cls, reply: Task | Message) -> Self:
        answer = cls()
        if isinstance(reply, Message):
            answer._take(list(reply.parts), "")
            return answer
        for artifact in reply.artifacts:
            answer._take(list(artifact.parts), artifact.name, between="")  # its parts are often streamed chunks
        answer._take(list(reply.status.message.parts), "")
        return answer

    @property
    def text(self) -> str:
        return "\n\n".join(filter(None, map(str.strip, self.texts)))

    def _take(self, parts: list[Part], name: str, between: str = "\n") -> None:
        """Add parts. Those with one name are the chunks of one file, which replaces an earlier file of that name."""
        words: list[str] = []
        chunks: dict[str, list[bytes]] = {}
        for part in parts:
            name = part.filename or name
            if part.HasField("url"):
                words.append(f"\n[Not fetched: {name or 'a file'} at {part.url}]\n")
            elif part.HasField("raw"):
                chunks.setdefault(name, []).append(part.raw)
            else:
                text = json.dumps(get_data_parts([part])[0]) + "\n" if part.HasField("data") else part.text
                if part.filename or name in chunks:
                    chunks.setdefault(name, []).append(text.encode())
                else:
                    words.append(text)
        self.texts.append(between.join(words))
        self.files |= {each: b"".join(content) for each, content in chunks.items()}


class PeerExchange:
    """One message to a peer. Once it may have arrived, an error is `ambiguous`, since the peer may have acted."""

    def __init__(self, name: str, config: PeerRunnerConfig, root: Path, thread: Thread) -> None:
        self._peer, self._config, self._root, self._thread = f"the peer `{name}`", config, root, thread
        self._has_sent = False
        self._is_sending = False

    async def run(self, text: str, turn: AgentTurn) -> PeerAnswer:
        work, deadline = asyncio.create_task(self._converse(text)), time.monotonic() + turn.timeout
        while not (work.done() or turn.stop.is_set() or time.monotonic() > deadline):
            await asyncio.wait([work], timeout=0.05)
        if work.done() and not self._thread.is_followed:
            return work.result()
        was_cut_short, grace = not work.done(), time.monotonic() + _GRACE_SECONDS
        while self._is_sending and time.monotonic() < grace:  # its answer names the task to cancel
            await asyncio.sleep(0.02)
        work.cancel()
        (outcome,) = await asyncio.gather(work, return_exceptions=True)
        fate = await self.cancel()
        if turn.stop.is_set():
            raise Stopped
        if was_cut_short and not self._has_sent:
            raise Unavailable(f"{self._peer} was sent nothing: it did not answer within {turn.timeout:g} s")
        late = f"timed out: {self._peer} did not finish within {turn.timeout:g} s"
        raise AttemptFailed(f"{late if was_cut_short else outcome}. {fate}", "ambiguous")

    async def cancel(self) -> str:
        """Cancel the peer's task, which nobody will follow any more, and return a sentence on how that went."""
        if not self._thread.is_followed:
            return "It is not at work"
        fate, task_id = "It named no task to cancel, and may still be at work", self._thread.task_id
        if task_id:
            try:
                async with asyncio.timeout(_GRACE_SECONDS), connect(self._config) as client:
                    task = await client.cancel_task(CancelTaskRequest(id=task_id))
                state = _ENDED.get(task.status.state, "asked to stop, and may still be at work")
                fate = f"Its task {task_id} is {state}"
            except TaskNotCancelableError:
                fate = f"Its task {task_id} has ended, or cannot be cancelled"
            except Exception as error:
                fate = f"Its task {task_id} could not be cancelled, and may still be at work"
                logger.warning("%s did not cancel its task %r (%s)", self._peer, task_id, type(error).__name__)
        self._keep(self._thread.changed(is_followed=False))
        return fate

    async def _converse(self, text: str) -> PeerAnswer:
        try:
            async with connect(self._config) as client:
                waiting = await self._waiting_task(client)
                reply = await self._send(client, text, waiting)
                if isinstance(reply, Task):
                    reply = await self._follow(client, reply, waiting.status if waiting else None)
            self._note(reply, is_followed=False)
            answer = PeerAnswer.of(reply)
        except Exception as error:  # the SDK raises all kinds for an answer that is not A2A
            if self._has_sent:
                raise AttemptFailed(
                    f"{self._peer} may have acted, and gave no usable answer: {_why(error)}", "ambiguous"
                ) from None
            kind = Forbidden if isinstance(error, Forbidden) else Unavailable
            raise kind(f"{self._peer} did not take the work: {_why(error)}") from None
        if isinstance(reply, Task):
            self._require_success(reply, answer.text or "it gave no reason")
        return answer

    async def _waiting_task(self, client: Client) -> Task | None:
        """Return the earlier turn's task, if it is waiting for this message."""
        if self._thread.task_id:
            with contextlib.suppress(TaskNotFoundError):
                task = await _read(client, self._thread.task_id)
                if task.status.state in _WAITING:
                    return task
                if task.status.state not in _ENDED:
                    raise Unavailable(f"it is still at work on its task {self._thread.task_id}, of the turn before")
        return None

    async def _send(self, client: Client, text: str, waiting: Task | None) -> Task | Message:
        before, task_id = self._thread, waiting.id if waiting else ""
        message = Message(
            message_id=str(uuid.uuid4()),
            context_id=before.context_id,
            task_id=task_id,
            role=Role.ROLE_USER,
            parts=[Part(text=text)],
        )
        self._keep(before.changed(has_sent=True, task_id=task_id, is_followed=True))
        self._has_sent = self._is_sending = True
        try:
            (response,) = [each async for each in client.send_message(SendMessageRequest(message=message))]
        except Exception as error:
            if isinstance(error, Forbidden) or isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
                self._has_sent = False
                self._keep(before)
            raise
        finally:
            self._is_sending = False
        reply = response.task if response.HasField("task") else response.message
        self._note(reply, is_followed=True)
        if before.context_id and reply.context_id not in ("", before.context_id):
            raise Unavailable("it began a new conversation, in place of continuing this one")
        return reply

    async def _follow(self, client: Client, task: Task, answered: TaskStatus | None) -> Task:
        """Poll until the task ends or waits. It may still show `answered`, the question just replied to."""
        (pause, longest), last_heard = _POLL_SECONDS, time.monotonic()
        while task.status.state not in (*_ENDED, *_WAITING) or (answered and _is_same(task.status, answered)):
            await asyncio.sleep(pause)
            pause = min(1.5 * pause, longest)
            try:
                task, last_heard = await _read(client, self._thread.task_id), time.monotonic()
            except (A2AClientError, InternalError, TimeoutError):
                if time.monotonic() - last_heard > _LOST_AFTER_SECONDS:
                    raise
        return task

    def _require_success(self, task: Task, said: str) -> None:
        match task.status.state:
            case TaskState.TASK_STATE_COMPLETED:
                return
            case TaskState.TASK_STATE_INPUT_REQUIRED:
                cause = "needs input, which `keryx reply` gives it"
            case TaskState.TASK_STATE_AUTH_REQUIRED:
                cause = "needs authorization. Grant that at the peer, never in a reply, and then use `keryx reply`"
            case ended:
                cause = f"ended its task {task.id} as {_ENDED[ended]}"
        raise AttemptFailed(f"{self._peer} {cause}: {said}", "ambiguous")

    def _note(self, reply: Task | Message, *, is_followed: bool) -> None:
        thread = self._thread.changed(context_id=self._thread.context_id or reply.context_id)
        if isinstance(reply, Task):
            thread = thread.changed(task_id="" if reply.status.state in _ENDED else reply.id)
        if len(thread.context_id + thread.task_id) > _MAX_ID_CHARACTERS:
            raise Unavailable(f"its ids are longer than {_MAX_ID_CHARACTERS:,} characters")
        self._keep(thread.changed(is_followed=is_followed))

    def _keep(self, thread: Thread) -> None:
        thread.save(self._root)
        self._thread = thread


async def check_card(name: str, config: PeerRunnerConfig) -> None:
    """Raise unless the peer's card can be read and used."""
    try:
        async with connect(config):
            pass
    except Exception as error:
        raise Unavailable(f"the peer `{name}` cannot take work: {_why(error)}") from None


async def _read(client: Client, task_id: str) -> Task:
    async with asyncio.timeout(_READ_SECONDS):
        return await client.get_task(GetTaskRequest(id=task_id, history_length=0))


def _is_same(status: TaskStatus, earlier: TaskStatus) -> bool:
    """Whether the status is unchanged, though the peer may have moved its question into the task's history."""
    is_old_message = status.message.message_id in ("", earlier.message.message_id)
    return (status.state, status.timestamp) == (earlier.state, earlier.timestamp) and is_old_message


def _why(error: Exception) -> str:
    if isinstance(error, KeryxError):
        return str(error)
    return first_line(str(error), 100_000) or type(error).__name__


@contextlib.asynccontextmanager
async def connect(config: PeerRunnerConfig) -> AsyncIterator[Client]:
    """Yield a client for the peer. This reads the agent card, and sends nothing else."""
    guard = _Guard(config)
    async with httpx2.AsyncClient(
        headers={"Accept-Encoding": "identity"},
        timeout=_TIMEOUT,
        follow_redirects=False,
        trust_env=config.url.startswith("https:"),  # a proxy would see the token in plain http
        event_hooks={"request": [guard.sign], "response": [guard.screen]},
    ) as http:
        settings = ClientConfig(streaming=False, polling=True, httpx_client=http, supported_protocol_bindings=_BINDINGS)
        factory = ClientFactory(settings)
        card = await A2ACardResolver(http, config.url).get_agent_card(http_kwargs={"timeout": _CARD_SECONDS})
        offered = [each for each in card.supported_interfaces if each.protocol_binding in _BINDINGS]
        if not offered:
            raise Unavailable(f"its agent card offers neither {' nor '.join(_BINDINGS)}")
        if not (own := [each for each in offered if guard.is_own(httpx2.URL(each.url))]):
            elsewhere = first_line(offered[0].url, 200)
            raise Unavailable(f"its agent card names {elsewhere!r}, which is not at the origin of {config.url}")
        del card.supported_interfaces[:]
        card.supported_interfaces.extend(own)
        yield factory.create(card)


class _Guard:
    def __init__(self, config: PeerRunnerConfig) -> None:
        self._config, self._url, self._token = config, httpx2.URL(config.url), config.token()

    def is_own(self, url: httpx2.URL) -> bool:
        return (url.scheme, url.host, url.port) == (self._url.scheme, self._url.host, self._url.port)

    async def sign(self, request: httpx2.Request) -> None:
        """Add the token, and refuse any other origin, whatever URL the SDK made of what the peer said."""
        if not self.is_own(request.url):
            raise Unavailable(f"a request was to go to {request.url.host}, outside the origin of {self._config.url}")
        if self._token:
            request.headers["Authorization"] = f"Bearer {self._token}"

    async def screen(self, response: httpx2.Response) -> None:
        status, variable = response.status_code, self._config.token_env
        if status in (401, 403):
            cause = f"refuses the token in ${variable}" if variable else "wants a token, and `token_env` is not set"
            raise Forbidden(f"it {cause} (HTTP {status})")
        if 300 <= status < 400:
            raise Unavailable(f"it answered with a redirect (HTTP {status}), which Keryx does not follow")
        if response.headers.get("Content-Encoding", "identity").lower() != "identity":  # it could unpack to any size
            raise Unavailable("it compressed its answer, though it was asked not to")
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Bounded(response.stream)


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > MAX_ANSWER_BYTES:
                raise TooLarge(f"its answer is larger than the limit of {MAX_ANSWER_BYTES >> 20} MiB")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
