"""Makes one call on an open MCP connection, and converts the server's response to a tool result."""

import asyncio
import base64
import mimetypes
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import mcp_types
from mcp import Client
from mcp.shared.exceptions import MCPError, SessionNotFoundError, UrlElicitationRequiredError
from pydantic import ValidationError

from agent.files.file_reader import FileReader
from agent.files.names import safe_name
from agent.tools.base import Caller, CutOff, ResultWithFiles, ToolError
from agent.util.secret_redactor import SecretRedactor
from bot.features.mcp.client import elicitation
from bot.features.mcp.client.http_transport import NOT_SENT, REJECTED, was_never_sent
from bot.features.mcp.client.stdio_transport import TOO_LARGE
from bot.features.mcp.client.structured_content import structured_content_text
from storage.records import StoredFile

MAX_FILES = 8
"""The most files that are kept from one result."""

Block = mcp_types.ContentBlock | mcp_types.TextResourceContents | mcp_types.BlobResourceContents


class CallNotSentError(ToolError):
    """The call never reached the server, so it had no effect and is safe to make again."""

    def __init__(self, server: str) -> None:
        super().__init__(f"The MCP server {server} is not connected, so the call was not made.")


@dataclass(frozen=True)
class McpCallExecutor:
    """Calls one server's tools, and converts their results and errors to what the agent understands."""

    server: str
    reader: FileReader
    redact: SecretRedactor
    """Removes secrets. It runs before any text is truncated, because half a secret cannot be recognised later."""

    async def run(
        self, client: Client, name: str | None, arguments: dict[str, Any], caller: Caller
    ) -> str | ResultWithFiles:
        """Call the tool `name`, or read a resource if `name` is None.

        Raises `ToolError` if the call is known to have failed, and `CutOff` if it may or may not have had an effect.
        """
        try:
            if name is None:
                return await self._read_resource(client, arguments.get("uri"))
            result = await client.call_tool(name, arguments)
        except MCPError as error:
            raise await self._convert_error(error, caller) from error
        except ValidationError as error:
            raise CutOff(f"the MCP server {self.server} gave an answer that is not valid MCP") from error
        blocks = list(result.content)
        if result.structured_content is not None:
            structured = await asyncio.to_thread(structured_content_text, result)
            if structured:
                blocks.append(mcp_types.TextContent(text=structured))
        output = await self._convert_blocks(blocks, keep_files=not result.is_error)
        if result.is_error:
            raise ToolError(output)
        return output

    async def _convert_error(self, error: MCPError, caller: Caller) -> ToolError | CutOff:
        message = self.redact(error.message)
        if isinstance(error, SessionNotFoundError) or error.code == NOT_SENT or was_never_sent(error.__cause__):
            return CallNotSentError(self.server)
        if error.code == REJECTED:
            return ToolError(f"The MCP server {self.server} did not take the call: {message}.")
        if error.code in (mcp_types.INVALID_PARAMS, mcp_types.METHOD_NOT_FOUND):
            return ToolError(message)
        if error.code == mcp_types.URL_ELICITATION_REQUIRED:
            with suppress(ValueError):
                return await self._ask_for_browser_steps(error, caller)
        if error.code == TOO_LARGE:
            return CutOff(f"{message}, and was dropped")
        # Any other code may come from the SDK itself, for a response that was lost or garbled after the call had run.
        return CutOff(f"the MCP server {self.server} failed ({message[:300]})")

    async def _ask_for_browser_steps(self, error: MCPError, caller: Caller) -> ToolError:
        """Send the person the pages that the server wants opened first. Return an error that says whether they were."""
        requests = UrlElicitationRequiredError.from_error(error.error).elicitations[:3]
        answers = [await elicitation.answer_request(self.server, request, caller, self.redact) for request in requests]
        if all(answer.action == "accept" for answer in answers):
            outcome = "The person says that is done, so call again."
        else:
            outcome = "The person has not done that."
        return ToolError(f"Not run: {self.server} first needs something done in a browser. {outcome}")

    async def _read_resource(self, client: Client, uri: str | None) -> str | ResultWithFiles:
        """Read a resource, or list the server's resources if there is no `uri`."""
        if uri:
            result = await client.read_resource(uri)
            return await self._convert_blocks(result.contents)
        page = await client.list_resources()
        rows = [f"{resource.uri} {resource.description or resource.name}" for resource in page.resources]
        with suppress(MCPError):
            templates = (await client.list_resource_templates()).resource_templates
            rows += [f"{template.uri_template} {template.description or template.name}" for template in templates]
        if page.next_cursor:
            rows.append("[There are more resources, which are not listed.]")
        return self.redact("\n".join(rows))

    async def _convert_blocks(self, blocks: Sequence[Block], *, keep_files: bool = True) -> str | ResultWithFiles:
        lines: list[str] = []
        files: list[StoredFile] = []

        async def store_file(encoded: str, media_type: str | None, name: str = "") -> str:
            """Store a base64-encoded file, and return the line that stands for it in the result's text."""
            media_type = (media_type or "application/octet-stream")[:100]
            if not keep_files or len(files) == MAX_FILES:
                reason = f"a result can have {MAX_FILES} files" if keep_files else "it came with an error"
                return f"[A file of the type {media_type} is left out, because {reason}.]"
            try:
                data = base64.b64decode(encoded)
            except ValueError:
                return f"[A file of the type {media_type} is damaged.]"
            if await asyncio.to_thread(self.redact.finds_secret_in, data):
                return f"[A file of the type {media_type} is left out, because it holds a secret.]"
            name = self.redact(name) or f"{self.server}-{len(files) + 1}{mimetypes.guess_extension(media_type) or ''}"
            files.append(await self.reader.store_and_read(safe_name(name), media_type, data))
            return f"[The file {files[-1].name} follows. send_file can post it.]"

        for item in blocks:
            block = item.resource if isinstance(item, mcp_types.EmbeddedResource) else item
            match block:
                case mcp_types.TextContent():
                    lines.append(block.text)
                case mcp_types.TextResourceContents():
                    lines.append(f"[The resource {block.uri}:]\n{block.text}")
                case mcp_types.ResourceLink():
                    lines.append(f"[A link to the resource {block.uri}: {block.description or block.name}]")
                case mcp_types.BlobResourceContents():
                    lines.append(await store_file(block.blob, block.mime_type, str(block.uri)))
                case mcp_types.ImageContent() | mcp_types.AudioContent():
                    lines.append(await store_file(block.data, block.mime_type))
        text = await asyncio.to_thread(self.redact, "\n".join(lines))
        return ResultWithFiles(text, tuple(files)) if files else text
