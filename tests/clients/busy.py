"""An MCP server on the Python SDK whose tools take long or give much.

    busy.py FOLDER

Each call appends its argument `n` to FOLDER/started. `wait` ends once FOLDER/go exists.
"""

import asyncio
import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer

FOLDER = Path(sys.argv[1])
server = MCPServer("busy")


def start(n: int) -> None:
    with (FOLDER / "started").open("a") as started:
        started.write(f"{n}\n")


@server.tool()
async def wait(n: int) -> int:
    start(n)
    while not (FOLDER / "go").exists():  # noqa: ASYNC110 - another process makes the file
        await asyncio.sleep(0.02)
    return n


@server.tool(structured_output=False)
async def large(n: int, size: int) -> str:
    start(n)
    return "x" * size


server.run()
