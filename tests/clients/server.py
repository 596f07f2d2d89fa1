"""A server on the official Python SDK: on stdio, or with `http` on a port that it prints.

With `polling` it listens at /mcp/, redirects /mcp there, and closes a call's stream early.
"""

import asyncio
import os
import socket
import sys

import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.streamable_http import EventCallback, EventMessage, EventStore
from mcp.types import JSONRPCMessage
from pydantic import BaseModel

server = MCPServer("python-sdk")


class Sum(BaseModel):
    total: int


@server.tool()
async def add(a: int, ctx: Context, b: int | None = None) -> Sum:
    """Adds two numbers."""
    await ctx.report_progress(1, 2, "half way")
    return Sum(total=a + (b or 0))


@server.tool()
def picture() -> Image:
    return Image(data=b"not really a picture", format="png")


@server.tool()
def fail() -> str:
    raise ValueError(os.environ.get("TOKEN"))


class Events(EventStore):
    def __init__(self) -> None:
        self.events: list[tuple[str, JSONRPCMessage | None]] = []

    async def store_event(self, stream_id: str, message: JSONRPCMessage | None) -> str:
        self.events.append((stream_id, message))
        return str(len(self.events) - 1)

    async def replay_events_after(self, last_event_id: str, send_callback: EventCallback) -> str:
        last = int(last_event_id)
        wanted = self.events[last][0]
        for index, (stream, message) in enumerate(self.events):
            if index > last and stream == wanted and message:
                await send_callback(EventMessage(message, str(index)))
        return wanted


calls = 0


async def count(ctx: Context) -> int:
    global calls
    calls += 1
    await ctx.close_sse_stream()
    await asyncio.sleep(0.1)
    return calls


if sys.argv[1:]:
    if sys.argv[1] == "polling":
        server.add_tool(count)
        app = server.streamable_http_app(
            streamable_http_path="/mcp/", event_store=Events(), retry_interval=300
        )
    else:
        app = server.streamable_http_app()
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
else:
    server.run()
