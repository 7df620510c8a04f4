"""Serves /metrics, /healthz and /readyz."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.exposition import choose_encoder

from earmark_reducer.metrics import Metrics
from earmark_reducer.stats import Stats
from earmark_schemas.errors import EarmarkError


@contextmanager
def monitor(stats: Stats, host: str, port: int) -> Iterator[None]:
    registry = CollectorRegistry()
    registry.register(Metrics(stats))
    ProcessCollector(registry=registry)

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def handle(self) -> None:
            with suppress(ConnectionError):  # A scraper that gave up waiting is no fault of the worker's.
                super().handle()

        def do_GET(self) -> None:
            path, kind = self.path.partition("?")[0], "text/plain"
            if path == "/metrics":
                encode, kind = choose_encoder(self.headers.get("Accept", ""))
                status, body = 200, encode(registry)
            elif path == "/healthz" or (path == "/readyz" and stats.is_ready):
                status, body = 200, b"ok\n"
            elif path == "/readyz":
                status, body = 503, b"restoring, or not in the group\n"
            else:
                status, body = 404, b"try /metrics, /healthz or /readyz\n"
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    try:
        server = ThreadingHTTPServer((host, port), Handler)
    except OSError as error:
        raise EarmarkError(f"Metrics cannot listen on {host}:{port}: {error}. Choose another --metrics-port.") from None
    with server:
        threading.Thread(target=server.serve_forever, name="metrics", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
