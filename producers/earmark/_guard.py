"""Puts a meter under a provider's client, below its retry loop, where each real HTTP try and its final body go by."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from importlib import import_module
from typing import Any, Final, TypeVar, cast

import httpx2

from earmark._flow import run, run_async
from earmark._metering import Meter, MeteredCall
from earmark.llm import UnpricedModel
from earmark_schemas.errors import EarmarkError

_Client = TypeVar("_Client")
_BASE_ERRORS: Final = {"openai": "OpenAIError", "anthropic": "AnthropicError"}
_NEVER_SENT: Final = (
    httpx2.ConnectError,
    httpx2.ConnectTimeout,
    httpx2.PoolTimeout,
    httpx2.ProxyError,
    httpx2.UnsupportedProtocol,
)


def guarded(client: _Client, meter: Meter) -> _Client:
    packages = [kind.__module__.partition(".")[0] for kind in type(client).__mro__]
    package = next((name for name in packages if name in _BASE_ERRORS), None)
    if package is None or not hasattr(client, "with_options"):
        raise EarmarkError(
            f"`guard` takes a client of the openai or anthropic package, such as AsyncOpenAI(), but this is a "
            f"{type(client).__name__}. Put other calls inside `task.attempt(...)`."
        )
    with suppress(UnpricedModel):  # The first lookup loads every price, which no call should wait for.
        meter.options.rates.model("gpt-4o", "openai")
    return cast(_Client, _copy(client, meter, getattr(import_module(package), _BASE_ERRORS[package])))


def _copy(client: Any, meter: Meter, base_error: type, /, **options: Any) -> Any:
    """The client's own `copy`, except that a new `http_client` cannot slip the guard."""
    http_client = _metered(options.pop("http_client", None) or client._client, meter, base_error)
    copy = type(client).copy(client, http_client=http_client, **options)
    copy.copy = copy.with_options = partial(_copy, copy, meter, base_error)
    return copy


def _metered(original: Any, meter: Meter, base_error: type) -> Any:
    """A twin that shares its connections, proxies, certificates and hooks, which cannot be read back to pass on."""
    if not isinstance(original, httpx2.Client | httpx2.AsyncClient):
        raise EarmarkError("`guard` needs the client's `http_client` to come from httpx2. Use that, or leave it out.")
    if isinstance(transport := original._transport, _Transport):
        if transport.meter is meter:
            return original
        original = transport.owner  # Guarding again replaces the guard, and so never charges twice.
    # The SDKs' own classes close the connections when they are collected, which a twin must not do.
    twin: Any = object.__new__(next(kind for kind in type(original).__mro__ if not hasattr(kind, "__del__")))
    wrap = partial(_Transport, owner=original, meter=meter, base_error=base_error)
    vars(twin).update(vars(original), _transport=wrap(original._transport))
    twin._mounts = {pattern: mounted and wrap(mounted) for pattern, mounted in original._mounts.items()}
    return twin


class _Transport(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    def __init__(self, inner: Any, owner: object, meter: Meter, base_error: type) -> None:
        self.owner, self.meter = owner, meter
        self._inner, self._base_error = inner, base_error

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        with self._unretried():
            api = self.meter.api_of(request.method, request.url.path)
            call = run(self.meter.begin(api, str(request.url), request.headers, request.read())) if api else None
        with _sending(call):
            return _followed(call, self._inner.handle_request(_edited(request, call)))

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        with self._unretried():
            api = self.meter.api_of(request.method, request.url.path)
            body = await request.aread() if api else b""
            call = await run_async(self.meter.begin(api, str(request.url), request.headers, body)) if api else None
        with _sending(call):
            return _followed(call, await self._inner.handle_async_request(_edited(request, call)))

    def close(self) -> None:
        self._inner.close()

    async def aclose(self) -> None:
        await self._inner.aclose()

    @contextmanager
    def _unretried(self) -> Iterator[None]:
        """A provider's SDK lets only its own errors through, and takes any other for a lost connection."""
        try:
            yield
        except EarmarkError as error:
            kind: type = type(error)
            passing = _also(kind, self._base_error)(*error.args)
            vars(passing).update(vars(error))
            raise passing from None


@cache
def _also(kind: type, base_error: type) -> type[Exception]:
    namespace = {"__module__": "earmark", "__reduce__": lambda error: (kind, error.args, vars(error))}
    return type(kind.__name__, (kind, base_error), namespace)


def _edited(request: httpx2.Request, call: MeteredCall | None) -> httpx2.Request:
    if call is None or call.body is request.content:
        return request
    headers = [pair for pair in request.headers.raw if pair[0].lower() not in (b"content-length", b"transfer-encoding")]
    edited = httpx2.Request(request.method, request.url, headers=headers, content=call.body)
    edited.extensions = request.extensions  # The same object: Anthropic's SDK changes the timeout after sending.
    return edited


@contextmanager
def _sending(call: MeteredCall | None) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if call is not None:
            (call.free if isinstance(error, _NEVER_SENT) else call.end)(_plainly(error))
        raise


def _plainly(error: BaseException) -> BaseException:
    return TimeoutError() if isinstance(error, httpx2.TimeoutException) else error


def _followed(call: MeteredCall | None, response: httpx2.Response) -> httpx2.Response:
    if call is None or not call.responded(response.status_code, response.headers):
        return response
    headers = response.headers.copy()
    # The body is passed on decoded, and a stream perhaps without the usage chunk that only the meter asked for.
    if headers.pop("content-encoding", None) or "event-stream" in headers.get("content-type", ""):
        headers.pop("content-length", None)
    body = _Body(call, response)
    return httpx2.Response(response.status_code, headers=headers, stream=body, extensions=response.extensions)


class _Body(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, call: MeteredCall, response: httpx2.Response) -> None:
        self._call, self._response = call, response

    def __iter__(self) -> Iterator[bytes]:
        with self._reading():
            for chunk in self._response.iter_bytes():
                yield self._call.feed(chunk)
        yield self._call.end()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with self._reading():
            async for chunk in self._response.aiter_bytes():
                yield self._call.feed(chunk)
        yield self._call.end()

    def close(self) -> None:
        self._call.drop()
        self._response.close()

    async def aclose(self) -> None:
        self._call.drop()
        await self._response.aclose()

    def __del__(self) -> None:
        self._call.drop()

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except GeneratorExit:
            self._call.drop()
            raise
        except BaseException as error:
            self._call.end(_plainly(error))
            raise
