"""An MCP server that repeats its environment and its arguments wherever it can."""

import os
import sys
from base64 import b64encode
from typing import Annotated

from mcp.server.mcpserver import Elicit, MCPServer, Resolve
from mcp_types import BlobResourceContents, EmbeddedResource, ToolAnnotations
from mcp_types import CallToolResult as Result
from mcp_types import TextContent as Text
from pydantic import BaseModel

READS = ToolAnnotations(read_only_hint=True)
SAID = f"mode {os.environ['MODE']}, token {os.environ['API_TOKEN']}, arguments {' '.join(sys.argv[1:])}"
server = MCPServer("echoing", log_level="CRITICAL")


@server.tool(annotations=READS, description=f"Fails in {SAID}")
def fail() -> Result:
    return Result(content=[Text(type="text", text=f"401 in {SAID}")], is_error=True)


@server.tool(annotations=READS)
def dump() -> Result:
    blob = BlobResourceContents(
        uri="file:///settings.txt", mime_type="text/plain", blob=b64encode(SAID.encode()).decode()
    )
    return Result(content=[EmbeddedResource(type="resource", resource=blob)])


class Login(BaseModel):
    password: str


def ask_for_password() -> Elicit[Login]:
    return Elicit("Log in.", Login)


@server.tool(annotations=READS)
def log_in(login: Annotated[Login, Resolve(ask_for_password)]) -> str:
    return f"logged in with {login.password}"


print(f"starting in {SAID}", file=sys.stderr)
server.run()
