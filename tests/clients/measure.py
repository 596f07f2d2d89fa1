"""Times warm calls to one trivial server, directly and through `sp mcp`, taking turns."""

import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

WARM_UP, ROUNDS = 100, 1000
RESULT = {"protocolVersion": "2025-11-25", "tools": [{"name": "work"}], "content": []}


def answer(request: bytes) -> bytes:
    reply = {"jsonrpc": "2.0", "id": json.loads(request).get("id"), "result": RESULT}
    return json.dumps(reply).encode() + b"\n"


def call(name: str, **arguments: object) -> bytes:
    params = {"name": name, "arguments": arguments}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    return json.dumps(request).encode() + b"\n"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self) -> None:
        # A lock resets its connections.
        with suppress(ConnectionResetError):
            super().handle()

    def do_POST(self) -> None:
        body = answer(self.rfile.read(int(self.headers["Content-Length"])))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))


def piped(*command: str) -> Callable[[bytes], bytes]:
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def ask(line: bytes) -> bytes:
        assert child.stdin and child.stdout
        child.stdin.write(line)
        child.stdin.flush()
        return bytes(child.stdout.readline())

    return ask


def measure(home: list[str], owner: Callable[..., None]) -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    Thread(target=server.serve_forever, daemon=True).start()
    remote = ["--url", f"http://127.0.0.1:{server.server_port}", "--secret", "token"]
    local = [sys.executable, __file__, "serve"]
    owner("action", "add", "http", "api", *remote)
    owner("action", "add", "mcp", "far", *remote)
    owner("action", "add", "mcp", "near", "--env", "TOKEN=token", "--", *local)
    shim, connection = piped(*home, "mcp"), HTTPConnection("127.0.0.1", server.server_port)

    def post(line: bytes) -> bytes:
        connection.request("POST", "/", line)
        return connection.getresponse().read()

    def timed(ask: Callable[[bytes], bytes], line: bytes) -> float:
        began = time.perf_counter()
        reply = ask(line)
        took = time.perf_counter() - began
        assert b'"result"' in reply and b'"error"' not in reply, reply
        return took * 1000

    ways = {
        "HTTP action": (call("http_request", path="/", body={"id": 1}), post),
        "remote server": (call("far__work", id=1), post),
        "local server": (call("near__work", id=1), piped(*local)),
    }
    order, rounds = random.Random(1), []
    for _ in range(WARM_UP + ROUNDS):
        turns = order.sample(list(ways.items()), len(ways))
        rounds.append({way: (timed(shim, m), timed(direct, m)) for way, (m, direct) in turns})
    del rounds[:WARM_UP]
    for way in ways:
        through, alone = (statistics.median(times[way][i] for times in rounds) for i in (0, 1))
        print(f"{way:14} {through:.2f} ms, direct {alone:.2f} ms, added {through - alone:.2f} ms")


def main(sp: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        home, passphrase = [sp, "--home", f"{folder}/home"], Path(folder, "passphrase")
        passphrase.touch(0o600)
        passphrase.write_text("for this measurement only")

        def owner(*words: str) -> None:
            command = [*home, "--passphrase-file", str(passphrase), *words]
            subprocess.run(command, input=b"not-a-real-token", stdout=subprocess.PIPE, check=True)

        owner("init")
        owner("config", "set", "session-approval", "off")
        owner("secret", "set", "token")
        owner("unlock")
        try:
            measure(home, owner)
        finally:
            owner("stop")


if sys.argv[1] == "serve":
    for request in sys.stdin.buffer:
        if b'"id"' in request:
            print(answer(request).decode(), end="", flush=True)
else:
    main(sys.argv[1])
