"""Serves the connections of one sandbox, on a thread of this process.

Nothing of it runs inside the sandbox, so an agent cannot kill it and pausing the agent does not stop it.
"""

import asyncio
import contextlib
import resource
import socket
import struct
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, ClassVar, TypeVar

from keryx.core.errors import Conflict, InvalidInput
from keryx.sandbox.network.host import own_subnets
from keryx.sandbox.network.names import Names, look_up, receive_message, send_message
from keryx.sandbox.network.namespace import (
    DNS_PORT,
    IPV4,
    IPV6,
    NETLINK_NETFILTER,
    NETLINK_ROUTE,
    RELAY_PORT,
    Family,
    Inside,
    Namespace,
    add_route,
    add_rules,
    original_destination,
)
from keryx.sandbox.network.refusals import Refusals
from keryx.sandbox.network.rule import may_reach
from keryx.sandbox.network.settings import Address, Destination, RefusedConnection

MAX_CONNECTIONS = 512
"""Of one sandbox at once, with its name lookups."""
_MAX_ADDRESSES_TRIED = 4
_MAX_LOOPBACK_PORTS = 256
_LAST_BYTES_SECONDS = 2
_WANTED_DESCRIPTORS = 1 << 16
T = TypeVar("T")
Handler = Callable[[socket.socket, asyncio.Event], Awaitable[None]]
_CONNECT_SECONDS = 30
_HEAD_START_SECONDS = 0.25
_CHUNK_BYTES = 1 << 18


class NetworkRelay:
    """Relays one sandbox's traffic. Call it from any thread, whether the sandbox runs, is paused or has ended."""

    _all_work: ClassVar[set[asyncio.Task[None]]] = set()

    def __init__(self, pid: int, allowed: Iterable[Destination]) -> None:
        """Connect the network namespace of process `pid`. Raises OSError if the kernel does not allow that."""
        self._allowed, self._names, self._refusals = set(allowed), Names(), Refusals()
        self._max_of_all_sandboxes = _raise_descriptor_limit() // 8
        self._families: dict[int, Family] = {}
        self._forwarded: set[tuple[Address, int]] = set()
        self._listeners: dict[socket.socket, Handler] = {}
        self._work: dict[asyncio.Task[None], asyncio.Event] = {}
        """Each connection or lookup, with whether all that the sandbox sent on it has been passed on."""
        self._lock, self._is_closed = threading.Lock(), False
        with contextlib.ExitStack() as self._resources:
            self._namespace = self._resources.enter_context(contextlib.closing(Namespace(pid)))
            self._loop = self._resources.enter_context(contextlib.closing(asyncio.new_event_loop()))
            with self._namespace.entered() as inside:
                self._connect_family(inside, IPV4)
                with contextlib.suppress(OSError):  # a kernel without IPv6
                    self._connect_family(inside, IPV6)
                self._forward_loopback(inside)
            self._thread = threading.Thread(target=self._run, name="keryx-relay", daemon=True)
            self._thread.start()
            self._resources = self._resources.pop_all()

    @property
    def host_ports(self) -> frozenset[int]:
        """The ports of the sandbox's loopback that lead to the host's."""
        return frozenset(port for _, port in self._forwarded.copy())

    def allow(self, url: str) -> None:
        """Let one more destination through, until the sandbox ends."""
        try:
            destination = Destination.parse(url)
        except ValueError as error:
            raise InvalidInput(str(error)) from None

        def add() -> None:
            if destination not in self._allowed:
                self._allowed.add(destination)
                with self._namespace.entered() as inside:
                    taken = self._forward_loopback(inside)
                if destination.port in taken:
                    self._allowed.remove(destination)
                    raise Conflict(f"port {destination.port} is in use inside the sandbox, so the host's is hidden")

        self._call(add)

    def expose(self, port: int) -> int:
        """Open and return a port of the host's 127.0.0.1 that leads to the sandbox's `port`, until the sandbox ends."""

        def listen() -> int:
            listener = self._resources.enter_context(socket.create_server((str(IPV4.loopback), 0)))
            self._serve(listener, partial(self._pass_inward, port))
            return int(listener.getsockname()[1])

        if (exposed := self._call(listen)) is None:
            raise ConnectionError("the sandbox has ended")
        return exposed

    def take_refused(self) -> list[RefusedConnection]:
        """Return the first 50 destinations that were refused since the last call, each once."""
        self._call(self._refusals.settle)
        return self._refusals.take() if self._is_closed else self._call(self._refusals.take) or []

    def close(self) -> None:
        """Stop relaying. Call it once the sandbox's processes are dead."""
        with self._lock:
            if not self._is_closed:
                asyncio.run_coroutine_threadsafe(self._finish(), self._loop).result()
                self._is_closed = True
                self._loop.call_soon_threadsafe(self._loop.stop)

    def _run(self) -> None:
        self._loop.run_forever()
        self._resources.close()  # here, since closing a netfilter socket waits for the kernel

    def _call(self, function: Callable[[], T]) -> T | None:
        """Run `function` on the relay's thread, which alone touches the state. Returns None if the relay is closed."""
        outcome = Future[T]()

        def run() -> None:
            try:
                outcome.set_result(function())
            except Exception as error:
                outcome.set_exception(error)

        with self._lock:
            if self._is_closed:
                return None
            self._loop.call_soon_threadsafe(run)
            return outcome.result()

    def _connect_family(self, inside: Inside, family: Family) -> None:
        netfilter, routing, streams, datagrams, tap = map(
            self._resources.enter_context,
            inside.sockets(
                (socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_NETFILTER),
                (socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_ROUTE),
                (family.number, socket.SOCK_STREAM, 0),
                (family.number, socket.SOCK_DGRAM, 0),
                (family.number, socket.SOCK_RAW, socket.IPPROTO_TCP),
            ),
        )
        add_route(routing, family)
        routing.close()
        self._families[family.own.version] = family
        self._refusals.watch(tap)
        self._loop.add_reader(tap, self._refusals.read, tap)
        add_rules(netfilter, family)
        for each in (streams, datagrams):
            each.bind((str(family.loopback), RELAY_PORT))
        self._serve(streams, self._pass_redirected)
        self._loop.add_reader(datagrams, self._take_query, datagrams)

    def _forward_loopback(self, inside: Inside) -> set[int]:
        """Listen inside at each port of the host's loopback that is let through. Returns those that are taken."""
        addresses = self._names.on_loopback()
        addresses |= {each.host[0] for each in self._allowed if each.is_loopback and not isinstance(each.host, str)}
        names = {address: set(self._names.of(address)) for address in addresses if address.version in self._families}
        wanted = {
            (address, each.port)
            for each in self._allowed
            for address in names
            if each.port and each.covers(address, names[address])
        }
        taken = set()
        for address, port in list(wanted - self._forwarded)[: _MAX_LOOPBACK_PORTS - len(self._forwarded)]:
            (listener,) = inside.sockets((self._families[address.version].number, socket.SOCK_STREAM, 0))
            try:
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                listener.bind((str(address), port))
                self._serve(listener, partial(self._pass_outward, address, port))
            except OSError:
                listener.close()
                taken.add(port)
            else:
                self._resources.enter_context(listener)
                self._forwarded.add((address, port))
        return taken

    def _serve(self, listener: socket.socket, handler: Handler) -> None:
        listener.setblocking(False)
        listener.listen(MAX_CONNECTIONS)
        self._listeners[listener] = handler
        self._loop.add_reader(listener, self._accept, listener)

    def _accept(self, listener: socket.socket) -> None:
        async def serve(client: socket.socket, sent: asyncio.Event) -> None:
            try:
                await self._listeners[listener](client, sent)
            except OSError:
                abort(client)

        with contextlib.suppress(OSError):
            for _ in range(MAX_CONNECTIONS):
                client, _ = listener.accept()
                client.setblocking(False)
                if self._has_room():
                    self._start(serve(client, sent := asyncio.Event()), sent, client)
                else:
                    abort(client)
                    client.close()

    def _has_room(self) -> bool:
        return len(self._work) < MAX_CONNECTIONS and len(self._all_work) < self._max_of_all_sandboxes

    def _start(self, work: Coroutine[Any, Any, None], sent: asyncio.Event, client: socket.socket | None) -> None:
        def forget(task: asyncio.Task[None]) -> None:
            self._all_work.remove(task)
            self._work.pop(task).set()
            if client:
                client.close()

        task = self._loop.create_task(work)
        self._all_work.add(task)
        self._work[task] = sent
        task.add_done_callback(forget)

    async def _pass_redirected(self, client: socket.socket, sent: asyncio.Event) -> None:
        address, port = original_destination(client)
        if port != DNS_PORT:
            return await self._pass_outward(address, port, client, sent)
        while answer := await self._look_up(await receive_message(client), socket.SOCK_STREAM):
            await send_message(client, answer)
        return None

    async def _pass_outward(self, address: Address, port: int, client: socket.socket, sent: asyncio.Event) -> None:
        """Connect to the very addresses that were judged, so that no later DNS answer can change where it goes."""
        own = own_subnets()
        tried = self._names.alternatives(address)
        tried[1:] = sorted(tried[1:], key=lambda each: each.version == address.version)[: _MAX_ADDRESSES_TRIED - 1]
        permitted = [each for each in tried if may_reach(each, port, set(self._names.of(each)), self._allowed, own)]
        try:
            server = await connect_to_first(permitted, port)
        except OSError:
            if address not in permitted:
                self._refusals.add(next(iter(self._names.of(address)), None), address, port)
            raise
        with server:
            await join(client, server, sent)

    async def _pass_inward(self, port: int, client: socket.socket, sent: asyncio.Event) -> None:
        sent.set()
        with self._namespace.entered() as inside:
            (server,) = inside.sockets((socket.AF_INET, socket.SOCK_STREAM, 0))
        with server:
            await self._loop.sock_connect(server, (str(IPV4.loopback), port))
            await join(client, server, sent)

    def _take_query(self, datagrams: socket.socket) -> None:
        async def answer(query: bytes, requester: Any) -> None:
            with contextlib.suppress(OSError):
                if found := await self._look_up(query, socket.SOCK_DGRAM):
                    datagrams.sendto(found, requester)

        with contextlib.suppress(OSError):
            query, requester = datagrams.recvfrom(4_096)
            if self._has_room():
                self._start(answer(query, requester), nothing_to_deliver := asyncio.Event(), None)
                nothing_to_deliver.set()

    async def _look_up(self, query: bytes, kind: socket.SocketKind) -> bytes | None:
        if answer := await look_up(query, kind):
            self._names.learn(answer)
            with self._namespace.entered() as inside:
                self._forward_loopback(inside)  # a listed name may have turned out to mean the loopback
        return answer

    async def _finish(self) -> None:
        """Deliver what the sandbox sent before it ended, as the kernel would have, and then drop all."""
        for listener in self._listeners:
            self._loop.remove_reader(listener)
            self._accept(listener)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_BYTES_SECONDS):
                for sent in list(self._work.values()):
                    await sent.wait()
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        self._refusals.settle()


def _raise_descriptor_limit() -> int:
    """Raise and return the limit on open files. The usual 1,024 is too low for a few package installs at once."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = max(soft, min(hard, _WANTED_DESCRIPTORS))
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
    return limit


async def connect_to_first(addresses: Sequence[Address], port: int) -> socket.socket:
    """Connect to whichever address answers first, giving each a head start on the next (RFC 8305).

    The client cannot do this itself: to it, the first address that it tries seems to answer.
    """
    waiting, tries = list(addresses), set[asyncio.Task[socket.socket]]()
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            while waiting or tries:
                if waiting:
                    tries.add(asyncio.create_task(_connect(waiting.pop(0), port)))
                patience = _HEAD_START_SECONDS if waiting else None
                for ended in (await asyncio.wait(tries, timeout=patience, return_when=asyncio.FIRST_COMPLETED))[0]:
                    tries.remove(ended)
                    if ended.exception() is None:
                        return ended.result()
        raise ConnectionRefusedError
    finally:
        for loser in tries:
            if not loser.cancel() and not loser.cancelled() and loser.exception() is None:
                loser.result().close()


async def _connect(address: Address, port: int) -> socket.socket:
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    server = socket.socket(family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    try:
        await asyncio.get_running_loop().sock_connect(server, (str(address), port))
    except BaseException:
        server.close()
        raise
    return server


async def join(client: socket.socket, server: socket.socket, sent: asyncio.Event) -> None:
    """Copy both ways until both have ended. `sent` is set once the server has all that the client wrote."""

    async def upload() -> None:
        await _copy(client, server)
        sent.set()

    try:
        async with asyncio.TaskGroup() as directions:
            directions.create_task(upload())
            directions.create_task(_copy(server, client))
    except* OSError:  # a stream that broke must not look complete
        abort(client)
        abort(server)


async def _copy(source: socket.socket, target: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    target.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    while chunk := await loop.sock_recv(source, _CHUNK_BYTES):
        try:
            await loop.sock_sendall(target, chunk)
        except ConnectionError:
            return  # the other direction may still have an early answer to read, such as HTTP's 413
        await asyncio.sleep(0)  # neither call yields while there is data, and other connections must have their turn
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def abort(connection: socket.socket) -> None:
    """Make closing the connection send a reset."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
