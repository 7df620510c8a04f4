"""Loopback proxies in front of the brokers. They know clients by their `client.id`, and cut or delay their requests."""

import asyncio
import threading
from collections import deque
from concurrent.futures import Future

from earmark_cli.broker import HOST

PRODUCE, LIST_OFFSETS, METADATA, INIT_PRODUCER_ID, ADD_PARTITIONS, END_TXN = 0, 2, 3, 22, 24, 26
_WRITE_SECONDS = 0.15


class Network:
    """Its methods are for other threads. All else happens on its own."""

    def __init__(self):
        self.links = set()
        self.delays = {}
        self.traps = []
        self._servers = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="network", daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._do(lambda: [each.close() for each in (*self._servers, *self.links)])
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def listen(self, port, broker_port):
        opening = self._loop.create_server(lambda: _Link(self, broker_port), HOST, port)
        self._servers.append(asyncio.run_coroutine_threadsafe(opening, self._loop).result())
        return f"{HOST}:{port}"

    def cut(self, client):
        """Close a client's connections, and return how many there were. Delayed requests still arrive."""
        return self._do(lambda: len([link.close() for link in list(self.links) if link.client == client]))

    def delay(self, client, seconds):
        """Each request that it sends from now on takes so long to arrive."""
        self.delays[client] = seconds

    def lay(self, trap):
        self._do(lambda: self.traps.append(trap))
        return trap

    def _do(self, action):
        async def act():
            return action()

        return asyncio.run_coroutine_threadsafe(act(), self._loop).result()


class Hangups:
    """Closes the connection on each of a client's next few requests of one kind."""

    def __init__(self, client, api, times, naming=b""):
        self._client, self._api, self._left, self._naming = client, api, times, naming
        self.done = Future()

    def takes(self, link, api, request):
        if link.client != self._client or api != self._api or self._naming not in request:
            return False
        link.close()
        self._left -= 1
        if not self._left:
            self.done.set_result(None)
        return True


class LateEndTxn:
    """Holds a client's next EndTxn and hangs up, so that it sends another.

    The held one is delivered when a later transaction with that id has written to one partition and not yet to the
    others. `done` gets the broker's error code for it: 0 if it was obeyed, or None if that broker has gone.
    """

    def __init__(self, client, ending=""):
        """`ending` picks a transactional id by its last letters."""
        self._client, self._ending = client, ending.encode()
        self._transaction = None
        self._is_reopened = False
        self._stalled = None
        self.done = Future()

    def takes(self, link, api, request):
        if self._transaction is None:
            if link.client != self._client or api != END_TXN:
                return False
            body = 14 + len(self._client)
            name = request[body + 2 : body + 2 + int.from_bytes(request[body : body + 2])]
            if not name.endswith(self._ending):
                return False
            self._transaction, self._request, self._port = name, request, link.broker_port
            link.close()
            return True
        if self._transaction not in request[:200]:
            return False
        if api == ADD_PARTITIONS:
            self._is_reopened = True
        elif api == PRODUCE and self._is_reopened:
            if self._stalled is None:
                self._stalled = []
                self._delivery = asyncio.create_task(self._deliver())
            else:
                self._stalled.append(link)
                link.stall()
        return False

    async def _deliver(self):
        await asyncio.sleep(_WRITE_SECONDS)
        try:
            reader, writer = await asyncio.open_connection(HOST, self._port)
            writer.write(self._request)
            code = int.from_bytes((await reader.readexactly(14))[12:], signed=True)
            writer.close()
        except (OSError, EOFError):
            code = None
        self.done.set_result(code)
        for link in self._stalled:
            link.resume()


class _Link(asyncio.Protocol):
    """One client's connection, and its twin to the broker."""

    def __init__(self, network, broker_port):
        self.client = None
        self.broker_port = broker_port
        self._network = network
        self._loop = asyncio.get_running_loop()
        self._unframed = b""
        self._waiting = deque()
        self._broker = None
        self._is_stalled = False

    def connection_made(self, transport):
        self.transport = transport
        self._network.links.add(self)
        self._connecting = self._loop.create_task(self._connect())

    def connection_lost(self, _):
        self._network.links.discard(self)
        self._forward()

    def data_received(self, data):
        data, network = self._unframed + data, self._network
        while len(data) >= (size := 4 + int.from_bytes(data[:4])) and not self.transport.is_closing():
            request, data = data[:size], data[size:]
            self.client = self.client or request[14 : 14 + int.from_bytes(request[12:14])].decode()
            network.traps = [trap for trap in network.traps if not trap.done.done()]
            if not any(trap.takes(self, int.from_bytes(request[4:6]), request) for trap in network.traps):
                delay = network.delays.get(self.client, 0)
                self._waiting.append((self._loop.time() + delay, request))
                if delay:
                    self._loop.call_later(delay + 0.001, self._forward)
                self._forward()
        self._unframed = data

    def close(self):
        self.transport.close()

    def stall(self):
        self._is_stalled = True

    def resume(self):
        self._is_stalled = False
        self._forward()

    async def _connect(self):
        try:
            self._broker, _ = await self._loop.create_connection(lambda: _Answers(self), HOST, self.broker_port)
        except OSError:
            self.close()
        self._forward()

    def _forward(self):
        if self._broker is None or self._broker.is_closing() or self._is_stalled:
            return
        while self._waiting and self._waiting[0][0] <= self._loop.time():
            self._broker.write(self._waiting.popleft()[1])
        if self.transport.is_closing() and not self._waiting:
            self._broker.close()


class _Answers(asyncio.Protocol):
    def __init__(self, link):
        self._link = link

    def data_received(self, data):
        if not self._link.transport.is_closing():
            self._link.transport.write(data)

    def connection_lost(self, _):
        self._link.close()


def front(network, brokers, ports):
    """The bootstrap servers for brokers that advertise these ports."""
    return ",".join(network.listen(port, broker.port) for broker, port in zip(brokers, ports, strict=True))
