"""A server on the official Python SDK: on stdio, or with `http` on a port that it prints."""

import os
import socket
import sys

import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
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


if sys.argv[1:] == ["http"]:
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    config = uvicorn.Config(server.streamable_http_app(), log_level="warning")
    uvicorn.Server(config).run([listener])
else:
    server.run()
