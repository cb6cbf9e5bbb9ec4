"""An MCP server that each person uses with their own account."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

import mcp_types
from mcp import Client
from mcp.client.oauth import AuthorizationRequiredError, Challenge, OAuthError, UserAuth

from agent.files.file_reader import FileReader
from agent.permissions.directory import UserDirectory
from agent.tools.base import Caller, CutOff, Tool, ToolError, ToolOutput
from agent.tools.decorator import tool
from agent.util.formatting import escape_markdown
from agent.util.secret_redactor import SecretRedactor
from bot.features.mcp.client import elicitation, http_transport, tool_catalog
from bot.features.mcp.client.call_executor import McpCallExecutor
from bot.features.mcp.client.sdk_client import create_sdk_client
from bot.features.mcp.client.supervisor import describe_failure
from bot.features.mcp.client.tool_catalog import McpToolCatalog
from bot.features.mcp.oauth.flow import LINK_SECONDS, OAuthFlow, SignInInvitation

T = TypeVar("T")

CATALOG_MAX_AGE_SECONDS = 300
"""How old the list of tools may be before a call fetches it again."""
FIRST_LIST_TIMEOUT_SECONDS = 20
"""How long the last page of a sign-in waits for the list of tools."""


class PerUserMcpServer:
    """A tool source for an MCP server that needs OAuth.

    Every call opens its own connection, with the token of the person who asked. A person who has no token is sent a
    sign-in link.
    """

    connecting = False
    unavailable_tool_patterns = ()
    problem: str | None = None

    def __init__(self, flow: OAuthFlow, directory: UserDirectory, reader: FileReader, redact: SecretRedactor) -> None:
        self.flow = flow
        self._name = flow.server
        self._directory = directory
        self._reader = reader
        self._redact = redact
        self._sign_in_tools = self._build_sign_in_tools()
        self.tools: Sequence[Tool] = self._sign_in_tools
        self.left_out: Sequence[str] = ()
        self._loaded_catalog: str | None = None
        self._listed_at = -float(CATALOG_MAX_AGE_SECONDS)
        self._catalog_key = f"tools/{self._name}/{flow.settings.url}"

    async def wait_until_connected(self) -> None:
        """Return at once, since there is no shared connection to wait for."""

    async def load_catalog(self) -> None:
        """Load the stored list of tools, if it has changed.

        Such a server lists its tools only to someone who is signed in, so the last list is stored for all replicas.
        """
        stored = await self.flow.credentials.get(self._catalog_key)
        if stored != self._loaded_catalog:
            self._loaded_catalog = stored
            with suppress(ValueError):
                self._set_catalog(McpToolCatalog.model_validate_json(stored or "{}"))

    async def finish_sign_in(self, token: str, invitation: SignInInvitation, callback: str) -> str | None:
        """Get the tokens for an OAuth callback, and return the code with which the person confirms the sign-in.

        Returns None if another request is handling the same callback. Raises `OAuthError`.
        """
        store = await self.flow.exchange_callback(token, invitation, callback)
        if not store:
            return None
        catalog_entry = {}
        # If listing fails, the next call tries again and reports the cause.
        with suppress(ToolError, CutOff, OAuthError, TimeoutError):
            async with asyncio.timeout(FIRST_LIST_TIMEOUT_SECONDS):
                catalog = await self._run_connected(self.flow.auth(invitation.owner, store), None, _fetch_catalog)
            catalog_entry[self._catalog_key] = catalog.model_dump_json(by_alias=True)
        return await self.flow.hold_for_confirmation(token, invitation, callback, store.tokens | catalog_entry)

    async def _refresh_catalog(self, client: Client, runner: McpCallExecutor) -> None:
        catalog = await _fetch_catalog(client, runner)
        self._set_catalog(catalog)
        self._listed_at = time.monotonic()
        await self.flow.credentials.put(self._catalog_key, catalog.model_dump_json(by_alias=True))

    def _set_catalog(self, catalog: McpToolCatalog) -> None:
        offered = tool_catalog.build_tools(catalog, self._name, self.flow.settings, self._call)
        self.tools = [*(replace(listed, personal=True) for listed in offered), *self._sign_in_tools]
        self.left_out = catalog.left_out

    async def _call(self, name: str | None, arguments: dict[str, Any], caller: Caller) -> ToolOutput:
        return await self._run_as_caller(caller, lambda client, runner: runner.run(client, name, arguments, caller))

    async def _run_as_caller(self, caller: Caller, work: Callable[[Client, McpCallExecutor], Awaitable[T]]) -> T:
        owner = self._token_owner(caller)
        try:
            return await self._run_connected(self.flow.auth(owner), caller, work)
        except AuthorizationRequiredError as required:
            raise ToolError(await self._send_sign_in_link(caller, owner, required.challenge)) from None

    async def _run_connected(
        self, auth: UserAuth, caller: Caller | None, work: Callable[[Client, McpCallExecutor], Awaitable[T]]
    ) -> T:
        """Open a connection with `auth`, and run `work` on it. With no `caller`, a server's questions are cancelled."""
        work_started = False
        results = []
        redact = self._redact.copy()
        runner = McpCallExecutor(self._name, self._reader, redact)

        async def elicit(context: object, params: mcp_types.ElicitRequestParams) -> mcp_types.ElicitResult:
            if not caller:
                return mcp_types.ElicitResult(action="cancel")
            return await elicitation.answer_or_cancel(self._name, params, caller, redact)

        async def connect() -> None:
            nonlocal work_started
            if tokens := await auth.get_tokens():
                redact.add(tokens.refresh_token or "")
            streams = http_transport.open_http(self.flow.settings, lambda: None, auth, on_authorization=redact.add)
            async with create_sdk_client(streams, elicit) as client:
                if caller and time.monotonic() > self._listed_at + CATALOG_MAX_AGE_SECONDS:
                    await self._refresh_catalog(client, runner)
                work_started = True
                results.append(await work(client, runner))

        # `gather` runs this in its own task, because the SDK handles some failures by cancelling the task that owns it.
        [failure] = await asyncio.gather(connect(), return_exceptions=True)
        if results:
            return results[0]
        while isinstance(failure, BaseExceptionGroup):
            failure = failure.exceptions[0]
        if isinstance(failure, AuthorizationRequiredError | ToolError | CutOff):
            raise failure
        cause = redact(describe_failure(failure))[:300]
        if work_started and not isinstance(failure, OAuthError):
            raise CutOff(f"the MCP server {self._name} failed ({cause})")
        raise ToolError(f"The call was not made, because {self._name} can't be reached: {cause}")

    def _token_owner(self, caller: Caller) -> str:
        """Return the key of the one person whose account this call uses. Raises `ToolError` if there is not one."""
        owners = {self._directory.person_key(author) for author in caller.authors}
        if any(author.automatic for author in caller.authors):
            raise ToolError(f"{self._name} is used with a person's own account, and no person asked for this.")
        if len(owners) > 1:
            raise ToolError(f"{self._name} is used with one person's account, and several have steered this turn.")
        return owners.pop()

    async def _send_sign_in_link(self, caller: Caller, owner: str, challenge: Challenge | None) -> str:
        """Send the person a private sign-in link, and return the text that tells the model so."""
        person = caller.authors[0]
        link = await self.flow.create_link(
            SignInInvitation(person=person, owner=owner, session_id=caller.session.id, challenge=challenge)
        )
        await caller.people.whisper(
            f"[Sign in to {escape_markdown(self._name)}]({link}), so that I can use it as you. "
            "The last page shows a code: send it to me here. "
            f"The link is for you alone, and works for {LINK_SECONDS // 60} minutes."
        )
        return (
            f"Not run: {person.name} must sign in to {self._name}, and has been sent a private link. "
            "It ends with a code that they send in chat, and that you will not see. "
            "Say so, and stop. You will be told when it is done."
        )

    def _build_sign_in_tools(self) -> list[Tool]:
        async def sign_in(caller: Caller) -> str:
            await self._run_as_caller(caller, self._refresh_catalog)
            return f"{caller.authors[0].name} is signed in to {self._name}."

        async def sign_out(caller: Caller) -> str:
            try:
                await self.flow.auth(self._token_owner(caller)).delete_tokens()
            except OAuthError as error:
                raise ToolError(str(error)) from None
            return f"{caller.authors[0].name} is signed out of {self._name}."

        sign_in.__doc__ = f"Have the person sign in to {self._name}. Its tools are listed only after that."
        sign_out.__doc__ = f"Sign the person out of {self._name}."
        return [
            tool(read_only=True, name=f"{self._name}__sign_in", attended=True)(sign_in),
            tool(read_only=False, name=f"{self._name}__sign_out", attended=True)(sign_out),
        ]


async def _fetch_catalog(client: Client, runner: McpCallExecutor) -> McpToolCatalog:
    return await tool_catalog.fetch_catalog(client, runner.redact)
