"""Makes one call on an open connection, and turns what comes back into a result."""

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

from agent.declared.scrubbing import Scrubber
from agent.files.names import safe_name
from agent.files.reading import Reader
from agent.mcp import eliciting
from agent.mcp.stdio import TOO_LARGE
from agent.mcp.structured import structured_text
from agent.mcp.transport import NOT_SENT, TURNED_AWAY, never_left
from agent.tools.contract import Caller, CutOff, ToolError, WithFiles
from storage.records import File

MOST_FILES = 8

Block = mcp_types.ContentBlock | mcp_types.TextResourceContents | mcp_types.BlobResourceContents


class NotSent(ToolError):
    def __init__(self, server: str) -> None:
        super().__init__(f"The MCP server {server} is not connected, so the call was not made.")


@dataclass(frozen=True)
class Calls:
    server: str
    reader: Reader
    scrub: Scrubber
    """Applied before anything is cut, since half a secret is not recognised later."""

    async def make(
        self, client: Client, name: str | None, arguments: dict[str, Any], caller: Caller
    ) -> str | WithFiles:
        try:
            if name is None:
                return await self._resource(client, arguments.get("uri"))
            result = await client.call_tool(name, arguments)
        except MCPError as error:
            raise await self._fault(error, caller) from error
        except ValidationError as error:
            raise CutOff(f"the MCP server {self.server} gave an answer that is not valid MCP") from error
        blocks = list(result.content)
        if result.structured_content is not None and (data := await asyncio.to_thread(structured_text, result)):
            blocks.append(mcp_types.TextContent(text=data))
        output = await self._output(blocks, keeps_files=not result.is_error)
        if result.is_error:
            raise ToolError(output)
        return output

    async def _fault(self, error: MCPError, caller: Caller) -> ToolError | CutOff:
        message = self.scrub(error.message)
        if isinstance(error, SessionNotFoundError) or error.code == NOT_SENT or never_left(error.__cause__):
            return NotSent(self.server)
        if error.code == TURNED_AWAY:
            return ToolError(f"The MCP server {self.server} did not take the call: {message}.")
        if error.code in (mcp_types.INVALID_PARAMS, mcp_types.METHOD_NOT_FOUND):
            return ToolError(message)
        if error.code == mcp_types.URL_ELICITATION_REQUIRED:
            with suppress(ValueError):
                asked = UrlElicitationRequiredError.from_error(error.error).elicitations[:3]
                answers = [await eliciting.answer(self.server, each, caller, self.scrub) for each in asked]
                done = [each.action == "accept" for each in answers]
                told = "The person says that is done, so call again." if all(done) else "The person has not done that."
                return ToolError(f"Not run: {self.server} first needs something done in a browser. {told}")
        if error.code == TOO_LARGE:
            return CutOff(f"{message}, and was dropped")
        # Any other code may be the SDK's own, for an answer that was lost or garbled after the call had run.
        return CutOff(f"the MCP server {self.server} failed ({message[:300]})")

    async def _resource(self, client: Client, uri: str | None) -> str | WithFiles:
        if uri:
            return await self._output((await client.read_resource(uri)).contents)
        page = await client.list_resources()
        rows = [f"{each.uri} {each.description or each.name}" for each in page.resources]
        with suppress(MCPError):
            templates = (await client.list_resource_templates()).resource_templates
            rows += [f"{each.uri_template} {each.description or each.name}" for each in templates]
        return self.scrub(
            "\n".join([*rows, "[There are more resources, which are not listed.]"] if page.next_cursor else rows)
        )

    async def _output(self, blocks: Sequence[Block], *, keeps_files: bool = True) -> str | WithFiles:
        lines: list[str] = []
        files: list[File] = []

        async def keep(encoded: str, media_type: str | None, name: str = "") -> str:
            media_type = (media_type or "application/octet-stream")[:100]
            if not keeps_files or len(files) == MOST_FILES:
                why = f"a result can have {MOST_FILES} files" if keeps_files else "it came with an error"
                return f"[A file of the type {media_type} is left out, because {why}.]"
            try:
                data = base64.b64decode(encoded)
            except ValueError:
                return f"[A file of the type {media_type} is damaged.]"
            if await asyncio.to_thread(self.scrub.is_in, data):
                return f"[A file of the type {media_type} is left out, because it holds a secret.]"
            name = self.scrub(name) or f"{self.server}-{len(files) + 1}{mimetypes.guess_extension(media_type) or ''}"
            files.append(await self.reader.keep(safe_name(name), media_type, data))
            return f"[The file {files[-1].name} follows. send_file can post it.]"

        for block in (each.resource if isinstance(each, mcp_types.EmbeddedResource) else each for each in blocks):
            match block:
                case mcp_types.TextContent():
                    lines.append(block.text)
                case mcp_types.TextResourceContents():
                    lines.append(f"[The resource {block.uri}:]\n{block.text}")
                case mcp_types.ResourceLink():
                    lines.append(f"[A link to the resource {block.uri}: {block.description or block.name}]")
                case mcp_types.BlobResourceContents():
                    lines.append(await keep(block.blob, block.mime_type, str(block.uri)))
                case mcp_types.ImageContent() | mcp_types.AudioContent():
                    lines.append(await keep(block.data, block.mime_type))
        text = await asyncio.to_thread(self.scrub, "\n".join(lines))
        return WithFiles(text, tuple(files)) if files else text
