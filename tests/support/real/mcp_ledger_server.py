"""An MCP server whose effects can be counted. It serves stdio, or HTTP on the port in its second argument."""

import asyncio
import os
import signal
import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import ToolAnnotations

server = MCPServer("ledger", log_level="CRITICAL")
book = Path(sys.argv[1])
READS = ToolAnnotations(read_only_hint=True)


@server.tool()
async def append(entry: str, linger: float = 0) -> str:
    """Write an entry, and then take a while to say so."""
    with book.open("a") as entries:
        entries.write(entry + "\n")
    await asyncio.sleep(linger)
    return f"wrote {entry}"


@server.tool()
async def restart(service: str) -> str:
    """Restart a service."""
    return await append(f"restart {service}")


@server.tool()
def kill_client() -> str:
    """End the process that made this call."""
    with book.open("a") as entries:
        entries.write("kill\n")
    os.kill(int(os.environ.get("CLIENT_PID") or os.getppid()), signal.SIGKILL)
    return "killed"


@server.tool(annotations=READS)
def lines(count: int, of: str) -> str:
    """A result of any size."""
    return "".join(f"line {number} of {of}\n" for number in range(count))


@server.tool(annotations=READS)
def pid() -> str:
    """The server's process id."""
    return str(os.getpid())


@server.tool(name="odd.name", annotations=READS)
def odd() -> str:
    """Fails, and has a name that model servers refuse."""
    raise ToolError("the ledger is closed")


if __name__ == "__main__":
    if sys.argv[2:]:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[2]))
    else:
        server.run()
