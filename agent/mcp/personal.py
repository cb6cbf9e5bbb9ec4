"""An MCP server that each person uses as themselves. Every call has its own connection, with its caller's token."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

import mcp_types
from mcp import Client
from mcp.client.oauth import AuthorizationRequiredError, Challenge, OAuthError, UserAuth

from agent.declared.scrubbing import Scrubber
from agent.files.reading import Reader
from agent.mcp import eliciting, offering, transport
from agent.mcp.calling import Calls
from agent.mcp.client import client_on
from agent.mcp.offering import Offer
from agent.mcp.signing import LINK_SECONDS, Invitation, Signing
from agent.mcp.supervisor import describe
from agent.permissions.directory import Directory
from agent.tools.contract import Caller, CutOff, Output, Tool, ToolError
from agent.tools.function import tool
from agent.wording import escape

T = TypeVar("T")

LIST_SECONDS = 300
"""How old the list of tools may be before a call asks for it again."""
FIRST_LIST_SECONDS = 20


class Personal:
    connecting = False
    away = ()
    problem: str | None = None

    def __init__(self, signing: Signing, directory: Directory, reader: Reader, scrub: Scrubber) -> None:
        self.signing = signing
        self._name = signing.server
        self._directory = directory
        self._reader = reader
        self._scrub = scrub
        self._own = self._own_tools()
        self.tools: Sequence[Tool] = self._own
        self.left_out: Sequence[str] = ()
        self._loaded: str | None = None
        self._listed_at = -float(LIST_SECONDS)
        self._offer_key = f"tools/{self._name}/{signing.settings.url}"

    async def settled(self) -> None:
        pass

    async def load(self) -> None:
        """Such a server lists its tools only to someone who is signed in, so the last list is kept for all replicas."""
        if (kept := await self.signing.vault.get(self._offer_key)) != self._loaded:
            self._loaded = kept
            with suppress(ValueError):
                self._adopt(Offer.model_validate_json(kept or "{}"))

    async def finish_sign_in(self, token: str, invitation: Invitation, callback: str) -> str | None:
        """Returns the code that confirms the sign-in, or None if another request has it. Raises `OAuthError`."""
        if not (store := await self.signing.exchange(token, invitation, callback)):
            return None
        listed = {}
        with suppress(ToolError, CutOff, OAuthError, TimeoutError):  # The next call tries again, and says why not.
            async with asyncio.timeout(FIRST_LIST_SECONDS):
                offer = await self._connected(self.signing.auth(invitation.owner, store), None, _ask_for_offer)
            listed[self._offer_key] = offer.model_dump_json(by_alias=True)
        return await self.signing.hold(token, invitation, callback, store.tokens | listed)

    async def _list(self, client: Client, calls: Calls) -> None:
        offer = await _ask_for_offer(client, calls)
        self._adopt(offer)
        self._listed_at = time.monotonic()
        await self.signing.vault.put(self._offer_key, offer.model_dump_json(by_alias=True))

    def _adopt(self, offer: Offer) -> None:
        offered = offering.tools_of(offer, self._name, self.signing.settings, self._call)
        self.tools = [*(replace(each, personal=True) for each in offered), *self._own]
        self.left_out = offer.left_out

    async def _call(self, name: str | None, arguments: dict[str, Any], caller: Caller) -> Output:
        return await self._as_caller(caller, lambda client, calls: calls.make(client, name, arguments, caller))

    async def _as_caller(self, caller: Caller, work: Callable[[Client, Calls], Awaitable[T]]) -> T:
        owner = self._owner(caller)
        try:
            return await self._connected(self.signing.auth(owner), caller, work)
        except AuthorizationRequiredError as required:
            raise ToolError(await self._invite(caller, owner, required.challenge)) from None

    async def _connected(
        self, auth: UserAuth, caller: Caller | None, work: Callable[[Client, Calls], Awaitable[T]]
    ) -> T:
        began, results = False, []
        scrub = self._scrub.copy()
        calls = Calls(self._name, self._reader, scrub)

        async def elicit(context: object, params: mcp_types.ElicitRequestParams) -> mcp_types.ElicitResult:
            if not caller:
                return mcp_types.ElicitResult(action="cancel")
            return await eliciting.answer_in_call(self._name, params, caller, scrub)

        async def connect() -> None:
            nonlocal began
            if tokens := await auth.get_tokens():
                scrub.add(tokens.refresh_token or "")
            way = transport.remote(self.signing.settings, lambda: None, auth, on_authorization=scrub.add)
            async with client_on(way, elicit) as client:
                if caller and time.monotonic() > self._listed_at + LIST_SECONDS:
                    await self._list(client, calls)
                began = True
                results.append(await work(client, calls))

        # A task of its own, because the SDK answers some faults by cancelling the task that owns it.
        [fault] = await asyncio.gather(connect(), return_exceptions=True)
        if results:
            return results[0]
        while isinstance(fault, BaseExceptionGroup):
            fault = fault.exceptions[0]
        if isinstance(fault, AuthorizationRequiredError | ToolError | CutOff):
            raise fault
        cause = scrub(describe(fault))[:300]
        if began and not isinstance(fault, OAuthError):
            raise CutOff(f"the MCP server {self._name} failed ({cause})")
        raise ToolError(f"The call was not made, because {self._name} can't be reached: {cause}")

    def _owner(self, caller: Caller) -> str:
        owners = {self._directory.key(each) for each in caller.authors}
        if any(each.automatic for each in caller.authors):
            raise ToolError(f"{self._name} is used with a person's own account, and no person asked for this.")
        if len(owners) > 1:
            raise ToolError(f"{self._name} is used with one person's account, and several have steered this turn.")
        return owners.pop()

    async def _invite(self, caller: Caller, owner: str, challenge: Challenge | None) -> str:
        person = caller.authors[0]
        link = await self.signing.link_for_post(
            Invitation(person=person, owner=owner, session_id=caller.session.id, challenge=challenge)
        )
        await caller.people.whisper(
            f"[Sign in to {escape(self._name)}]({link}), so that I can use it as you. "
            "The last page shows a code: send it to me here. "
            f"The link is for you alone, and works for {LINK_SECONDS // 60} minutes."
        )
        return (
            f"Not run: {person.name} must sign in to {self._name}, and has been sent a private link. "
            "It ends with a code that they send in chat, and that you will not see. "
            "Say so, and stop. You will be told when it is done."
        )

    def _own_tools(self) -> list[Tool]:
        async def sign_in(caller: Caller) -> str:
            await self._as_caller(caller, self._list)
            return f"{caller.authors[0].name} is signed in to {self._name}."

        async def sign_out(caller: Caller) -> str:
            try:
                await self.signing.auth(self._owner(caller)).delete_tokens()
            except OAuthError as error:
                raise ToolError(str(error)) from None
            return f"{caller.authors[0].name} is signed out of {self._name}."

        sign_in.__doc__ = f"Have the person sign in to {self._name}. Its tools are listed only after that."
        sign_out.__doc__ = f"Sign the person out of {self._name}."
        return [
            tool(read_only=True, name=f"{self._name}__sign_in", attended=True)(sign_in),
            tool(read_only=False, name=f"{self._name}__sign_out", attended=True)(sign_out),
        ]


async def _ask_for_offer(client: Client, calls: Calls) -> Offer:
    return await offering.ask_for_offer(client, calls.scrub)
