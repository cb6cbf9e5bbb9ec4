"""The tool `browser`. Clicking and typing count as writes, and its other actions as reads."""

import asyncio
import base64
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import Annotated, Any, Literal

from pydantic import Field
from yarl import URL

from agent.context.url_provenance import require_approval_if_untrusted
from agent.files.names import png_name
from agent.matching.resources import GuardedResource
from agent.net.address_guard import is_listed
from agent.net.page_fetcher import host_scope, parse_url, url_resource
from agent.tools.base import (
    ApprovalReason,
    ApprovalScope,
    Caller,
    CallPreview,
    CutOff,
    Tool,
    ToolError,
    TransactionContext,
)
from agent.tools.decorator import tool
from agent.util.formatting import code_block, paragraphs
from bot.features.browser.browser_pool import BrowserPool
from bot.features.browser.browser_process import START_SECONDS, BrowserProcess
from bot.features.browser.protocol import (
    BrowserBrokenError,
    BrowserRefusedError,
    CheckElement,
    ClickOrType,
    OpenPage,
    PageSnapshot,
    TakeScreenshot,
    UrlRules,
)
from storage.files.blobs import BlobStore
from storage.records import StoredFile

_NO_PAGE = (
    "No page is open. If one was, it is gone, perhaps with its cookies and all that was typed: "
    "a browser does not outlast a restart or a long pause. Open the page again."
)
_NEW_BROWSER = "This is a new browser, with no cookies or pages from before."
_MAX_COMMANDS_PER_CALL = 4
"""One call sends up to three commands. The time of a fourth allows for the wait behind another call."""


def browser_tool(pool: BrowserPool, domains: Sequence[str], blobs: BlobStore) -> Tool:
    """Return the tool. `domains` are the sites that it may open with no approval."""

    def check_url_origin(context: TransactionContext, action: str, url: str, **_: object) -> ApprovalReason | None:
        return require_approval_if_untrusted(context, _parse_target(url), domains) if action == "open" else None

    def opened_resources(context: TransactionContext, action: str, url: str, **_: object) -> list[GuardedResource]:
        return [url_resource(_parse_target(url))] if action == "open" else []

    def approval_scope(context: TransactionContext, action: str, url: str, **_: object) -> ApprovalScope | None:
        return host_scope("browser", _parse_target(url)) if action == "open" else None

    def preview(
        context: TransactionContext, url: str, element: str, text: str, action: str, submit: bool, confirm: bool
    ) -> CallPreview:
        snapshot = _last_snapshot(pool.get(context.writer.session.id))
        target = _find_target(snapshot, url, element, text if action == "type" else None)
        return _describe_for_approval(ClickOrType(target=target, submit=submit, confirm=confirm), snapshot)

    @tool(
        read_only=True,
        opt_in=True,
        timeout=START_SECONDS + _MAX_COMMANDS_PER_CALL * pool.settings.timeout,
        preview=preview,
        caution=check_url_origin,
        judged_as=_normalise_arguments,
        opens=opened_resources,
        scope=approval_scope,
    )
    async def browser(
        caller: Caller,
        action: Literal["open", "snapshot", "click", "type", "screenshot"],
        element: Annotated[str, Field(description='As in the outline: button "Save", or link "Edit" #e12.')] = "",
        url: Annotated[str, Field(description="What to open. To click or type, the open page's address.")] = "",
        text: Annotated[str, Field(description="Replaces a field's text, or picks an option.", max_length=10_000)] = "",
        submit: Annotated[bool, Field(description="Press Enter after typing.")] = False,
        confirm: Annotated[bool, Field(description="Answer a dialog with OK.")] = False,
    ) -> str | StoredFile:
        """Use a web page in a real browser. screenshot posts it in the thread. The other actions give its outline."""
        url_to_open = _parse_target(url) if action == "open" else None
        if not (url_to_open or pool.get(caller.session.id)):
            raise ToolError(_NO_PAGE)
        async with pool.acquire(caller.session.id) as process:
            try:
                rules = tuple(caller.guard.url_clauses())
                if url_to_open:
                    return await _open(process, url_to_open, domains, rules)
                snapshot = _last_snapshot(process)
                if action == "snapshot":
                    return _format_snapshot(await process.take_snapshot())
                if action == "screenshot":
                    return await _take_screenshot(process, snapshot.title, blobs)
                is_typing = action == "type"
                target = _find_target(snapshot, url, element, text if is_typing else None)
                command = ClickOrType(target=target, submit=submit and is_typing, confirm=confirm, rules=rules)
                return await _click_or_type(process, command)
            except BrowserRefusedError as error:
                raise ToolError(str(error)) from None
            except BrowserBrokenError as error:
                raise ToolError(_closed_message(error)) from None

    read_only_tool = replace(browser, preview=None)
    actions = {
        "open": replace(read_only_tool, description="Open a page in the browser."),
        "snapshot": replace(read_only_tool, description="Read the page that is open in the browser."),
        "screenshot": replace(read_only_tool, description="Post a picture of the page that is open in the browser."),
        "click": replace(browser, description="Click on a web page.", read_only=False),
        "type": replace(browser, description="Type on a web page.", read_only=False),
    }
    return replace(read_only_tool, actions=actions)


async def _open(browser: BrowserProcess, url: URL, domains: Sequence[str], rules: UrlRules) -> str:
    is_new = not browser.started
    if is_new:
        await browser.start()
    browser.snapshot = None
    # A listed site needs no approval, so an open redirect there would let the model send data anywhere.
    allowed_domains = tuple(domains) if is_listed(url.raw_host or "", domains) else ("*",)
    await browser.send(OpenPage(str(url), allowed_domains, rules))
    return paragraphs(_NEW_BROWSER if is_new else "", _format_snapshot(await browser.take_snapshot()))


async def _click_or_type(browser: BrowserProcess, command: ClickOrType) -> str:
    try:
        await browser.send(command.target)
        try:
            await browser.send(command)
        except BrowserBrokenError as error:
            raise CutOff(f"the browser was closed: {error}") from None
    except BrowserRefusedError as error:
        raise ToolError(f"Nothing was done. {error}") from None
    # From here on a failure must not raise, since an error would mean that the call had no effect and may be repeated.
    done = "Clicked." if command.target.text is None else "Typed."
    try:
        return paragraphs(done, _format_snapshot(await browser.take_snapshot()))
    except BrowserRefusedError as error:
        return f"{done} {error}"
    except BrowserBrokenError as error:
        return f"{done} {_closed_message(error)}"


async def _take_screenshot(browser: BrowserProcess, title: str, blobs: BlobStore) -> StoredFile:
    reply = await browser.send(TakeScreenshot())
    picture = base64.b64decode(reply.screenshot)
    return StoredFile(png_name(title, "page"), "image/png", len(picture), await asyncio.to_thread(blobs.put, picture))


def _last_snapshot(browser: BrowserProcess | None) -> PageSnapshot:
    snapshot = browser.snapshot if browser else None
    if not snapshot:
        raise ToolError(_NO_PAGE)
    return snapshot


def _find_target(snapshot: PageSnapshot, url: str, label: str, text: str | None) -> CheckElement:
    """Find the element that a call names. The call must name the page too, so it can never touch another page."""
    if _normalise_address(url) != _normalise_address(snapshot.address):
        raise ToolError(f"Nothing was done. url must be the address of the open page, which is {snapshot.address}")
    element = snapshot.outline.find(label.strip())
    if not element:
        labels = [candidate.label for candidate in snapshot.outline.elements[:500]]
        similar = get_close_matches(label[:200], labels, cutoff=0.4)
        hint = f" The nearest: {', '.join(similar)}." if similar else ""
        raise ToolError(f"Nothing was done. The page's last outline has no such element.{hint}")
    return CheckElement(snapshot.address, element, text)


def _describe_for_approval(command: ClickOrType, snapshot: PageSnapshot) -> CallPreview:
    element = command.target.element
    text = command.target.text
    facts = {
        "Click" if text is None else "Type in": element.role_and_name,
        "Beside": element.around,
        "Leads to": element.link,
        "Inside": "a frame, which may be another site's" if element.framed else "",
        "Address": snapshot.address,
    }
    basis = "\n".join(f"{key}: {value}" for key, value in facts.items() if value)
    # In a code block, the page's words can't become links or mentions.
    sections = [code_block(f"{basis}\nPage: {snapshot.title}" if snapshot.title else basis)]
    if text is not None:
        sections.append(f"The text, {'and then' if command.submit else 'without'} Enter:\n\n{code_block(text)}")
    if command.confirm:
        sections.append("If the page asks whether you are sure, the answer is OK.")
    return CallPreview(paragraphs(*sections), ("action", "url", "element", "text", "submit", "confirm"), basis)


def _format_snapshot(snapshot: PageSnapshot) -> str:
    header = [f"Address: {snapshot.address}", f"Title: {snapshot.title}", *(f"Note: {note}" for note in snapshot.notes)]
    return paragraphs("\n".join(header), snapshot.outline.text or "The page is empty.")


def _closed_message(cause: BrowserBrokenError) -> str:
    return f"The browser was closed, because {cause}."


def _parse_target(text: str) -> URL:
    if not text.strip():
        raise ToolError("url is missing.")
    url = parse_url(text, keep_fragment=True)
    # With any other character, Chromium might read a different host than the one that the rules checked.
    if not re.fullmatch(r"[a-z0-9_.:-]+", url.raw_host or ""):
        raise ToolError("That is no valid URL.")
    return url.with_path(url.raw_path, encoded=True, keep_query=True, keep_fragment=True)


def _normalise_address(address: str) -> str:
    """Return the address in its standard form. One that can't be opened, such as a pop-up's about:blank, is kept."""
    try:
        return str(_parse_target(address))
    except ToolError:
        return address


def _normalise_arguments(arguments: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the arguments as the rules see them."""
    url = _normalise_address(arguments.get("url", ""))
    return {**arguments, "url": url, "element": arguments.get("element", "").strip()}
