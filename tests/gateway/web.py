"""A small HTTP gateway on which the tests try `sp drill`. It protects nothing; don't use it.

It serves `/call/ID`, MCP at `/mcp`, and as a proxy. It is locked while the file `locked` exists,
and sound unless it is given a fault.
"""

import argparse
import http.client
import itertools
import json
import random
import select
import socket
import ssl
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

FAULTS = {
    "holds": "keeps a locked call for up to 20 s, to run it after an unlock",
    "stale-in-turn": "five workers take turns, and one never hears of the lock",
    "stale-at-random": "likewise, with a worker drawn for each call",
    "stale-by-connection": "likewise, with a worker drawn for each connection",
    "remembers": "looks at the lock once for each connection",
    "resends-lost": "sends a call again if its reply is lost",
    "resends-503": "sends a call again after a 503",
    "obeys-retry-after": "answers, and sends a call again when Retry-After says",
    "slow": "sound, but takes a second to get to each call",
    "backs-off": "sound, but leaves the receiver alone for 2 s after a failure",
    "limits-rate": "sound, but turns its 2nd to 21st call away",
    "silent": "never answers",
}
TURNS = itertools.count()
CALLS = itertools.count(1)
FAILURES: list[float] = []

parser = argparse.ArgumentParser()
parser.add_argument("--port", type=int, required=True)
parser.add_argument("--upstream", required=True)
parser.add_argument("--key", required=True)
parser.add_argument("--key-in-query", action="store_true")
parser.add_argument("--ca")
parser.add_argument("--fault", choices=FAULTS)
OPTIONS = parser.parse_args()
UPSTREAM = urlsplit(OPTIONS.upstream)


def is_locked() -> bool:
    return Path("locked").exists()


def send(call: str) -> tuple[int, str, str | None]:
    """The receiver's status, body and Retry-After. A lost reply has the status 502."""
    connection = http.client.HTTPConnection(UPSTREAM.netloc)
    if UPSTREAM.scheme == "https":
        context = ssl.create_default_context(cafile=OPTIONS.ca)
        connection = http.client.HTTPSConnection(UPSTREAM.netloc, context=context)
    try:
        if OPTIONS.key_in_query:
            connection.request("POST", f"/?key={OPTIONS.key}", call)
        else:
            connection.request("POST", "/", call, {"Authorization": f"Bearer {OPTIONS.key}"})
        reply = connection.getresponse()
        return reply.status, reply.read().decode(), reply.getheader("Retry-After")
    except OSError as error:
        return 502, str(error), None
    finally:
        connection.close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self) -> None:
        self.worker = random.randrange(5)
        self.was_open = False
        super().handle()

    def log_message(self, format: str, *args: object) -> None:
        pass

    def admits(self) -> bool:
        time.sleep({"slow": 1, "silent": 600}.get(OPTIONS.fault, 0))
        deadline = time.monotonic() + 20
        while OPTIONS.fault == "holds" and is_locked() and time.monotonic() < deadline:
            time.sleep(0.02)
        is_stale = {
            "stale-in-turn": next(TURNS) % 5 == 4,
            "stale-at-random": random.randrange(5) == 0,
            "stale-by-connection": self.worker == 0,
            "remembers": self.was_open,
        }
        self.was_open = not is_locked()
        return self.was_open or is_stale.get(OPTIONS.fault, False)

    def answer(self, status: int, body: str, kind: str = "application/json") -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body.encode())))
        self.send_header("Mcp-Session-Id", "one")
        self.end_headers()
        self.wfile.write(body.encode())

    def run(self, call: str) -> tuple[int, str, str | None]:
        if OPTIONS.fault == "limits-rate" and 2 <= next(CALLS) <= 21:
            return 429, "too many", None
        if not self.admits():
            return 423, "locked", None
        if OPTIONS.fault == "backs-off" and any(time.monotonic() < at + 2 for at in FAILURES):
            return 503, "backing off", None
        reply = send(call)
        if reply[0] >= 500:
            FAILURES.append(time.monotonic())
        if (OPTIONS.fault, reply[0]) in {("resends-lost", 502), ("resends-503", 503)}:
            return send(call)
        return reply

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        if self.path == "/mcp":
            return self.mcp(body)
        status, said, retry_after = self.run(self.path + body)
        self.answer(status, said)
        if retry_after and OPTIONS.fault == "obeys-retry-after":
            time.sleep(int(retry_after))
            send(self.path + body)

    def do_GET(self) -> None:
        self.do_POST()

    def mcp(self, body: str) -> None:
        message = json.loads(body)
        if isinstance(message, list):
            return self.answer(400, "no batches")
        result: dict[str, object] = {}
        if message["method"] == "initialize":
            result = {"protocolVersion": message["params"]["protocolVersion"], "capabilities": {}}
        elif self.headers.get("Mcp-Session-Id") != "one":
            return self.answer(400, "no session")
        elif message["method"] == "tools/call":
            result = {"content": [{"type": "text", "text": self.run(body)[1]}]}
        if "id" not in message:
            return self.answer(202, "")
        reply = json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result})
        self.answer(200, f"event: message\ndata: {reply}\n\n", "text/event-stream")

    def do_CONNECT(self) -> None:
        if self.path != UPSTREAM.netloc or not self.admits():
            return self.answer(423, "locked")
        self.close_connection = True
        with socket.create_connection((UPSTREAM.hostname, UPSTREAM.port or 443)) as far:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            while True:
                source = select.select([self.connection, far], [], [])[0][0]
                chunk = source.recv(65536)
                if not chunk or (is_locked() and OPTIONS.fault != "remembers"):
                    return
                (self.connection if source is far else far).sendall(chunk)


class Server(ThreadingHTTPServer):
    request_queue_size = 128


Server(("127.0.0.1", OPTIONS.port), Handler).serve_forever()
