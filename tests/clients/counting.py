"""An MCP server on stdio that writes down every message, and misbehaves on request.

    counting.py FOLDER [stateless]

It offers the tools in FOLDER/tools.json, three to a page, and appends its input to FOLDER/heard.
A call's argument `do` picks what happens. While FOLDER/mute exists, it answers nothing.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

Json = dict[str, Any]
FOLDER, MODE = Path(sys.argv[1]), sys.argv[2:]
TOKEN = os.environ.get("TOKEN", "")


def send(**message: Any) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def hear() -> Json:
    line = sys.stdin.readline() or sys.exit()
    with (FOLDER / "heard").open("a") as heard:
        heard.write(line)
    if not line.endswith("}\n"):
        return {}
    message: Json = json.loads(line)
    return message


def result(**facts: Any) -> Json:
    text = {"type": "text", "text": json.dumps(facts)}
    return {"result": {"content": [text], "structuredContent": facts}}


def breed() -> list[int]:
    """A child, one in its own group that ignores signals, and an orphan in its own session."""
    child = subprocess.Popen(["sleep", "600"])
    apart = subprocess.Popen(["sh", "-c", "trap '' TERM HUP; exec sleep 600"], process_group=0)
    orphan = subprocess.check_output(["sh", "-c", "setsid sleep 600 >/dev/null & echo $!"])
    return [os.getpid(), child.pid, apart.pid, int(orphan)]


def call(params: Json) -> Json | None:
    arguments = params["arguments"]
    match arguments.get("do"):
        case "crash":
            print(f"giving up on {TOKEN}", file=sys.stderr, flush=True)
            os._exit(1)
        case "hang":
            token = params["_meta"]["progressToken"]
            report = {"progressToken": token, "progress": 1, "total": 2, "message": TOKEN}
            send(method="notifications/progress", params=report)
            return None
        case "ask":
            send(id="question", method=arguments["method"], params={})
            return result(answer=hear())
        case "input_required":
            return {"result": {"resultType": "input_required", "requestState": "again"}}
        case "error":
            return {"error": {"code": -32602, "message": f"bad {TOKEN}"}}
        case "fail":
            return {"result": {"content": [{"type": "text", "text": "no"}], "isError": True}}
        case "block":
            while not (FOLDER / "go").exists():
                time.sleep(0.02)
        case "dawdle":
            time.sleep(0.3)
        case "announce":
            send(method="notifications/tools/list_changed")
        case "shout":
            print(f"{TOKEN} {'x' * 1000}\n" * 10_000, file=sys.stderr, flush=True)
            print("not JSON", flush=True)
        case "environment":
            return result(environment=dict(os.environ), token_length=len(TOKEN))
        case "image":
            image = {"type": "image", "mimeType": "image/png", "data": "A" * arguments["bytes"]}
            return {"result": {"content": [image]}}
        case "breed":
            return result(pids=breed())
    return result(tool=params["name"], arguments=arguments, pid=os.getpid())


def answer(method: str, params: Json) -> Json | None:
    stateless = "io.modelcontextprotocol/protocolVersion" in params.get("_meta", {})
    if stateless != ("stateless" in MODE):
        return {"error": {"code": -32601, "message": "wrong revision"}}
    if method == "tools/call":
        return call(params)
    if method == "tools/list":
        tools, start = json.loads((FOLDER / "tools.json").read_text()), int(params.get("cursor", 0))
        more = {"nextCursor": str(start + 3)} if tools[start + 3 :] else {}
        return {"result": {"tools": tools[start : start + 3], **more}}
    if stateless:
        return {"result": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}}
    return {"result": {"protocolVersion": "2025-03-26", "capabilities": {"tools": {}}}}


print("Counting server, ready on stdio", flush=True)
while True:
    asked = hear()
    if "id" not in asked or (FOLDER / "mute").exists():
        continue
    if reply := answer(asked["method"], asked["params"]):
        send(id=asked["id"], **reply)
