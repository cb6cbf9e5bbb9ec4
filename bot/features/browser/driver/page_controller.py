"""Carries out the bot's commands on a browser's pages, and handles what those pages do by themselves."""

import asyncio
import re
import time
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from playwright.async_api import Dialog, Error, Locator, Page, Request
from playwright.async_api import TimeoutError as PlaywrightTimeoutError

from agent.matching.patterns import match_url, restricting_clauses
from agent.net import address_guard
from agent.util.formatting import one_line
from bot.features.browser.driver import chromium
from bot.features.browser.driver.socks_proxy import GuardedSocksProxy
from bot.features.browser.page_outline import FIELD_ROLES, PageOutline, build_outline
from bot.features.browser.protocol import (
    BrowserBrokenError,
    BrowserRefusedError,
    CheckElement,
    ClickOrType,
    OpenPage,
    PageSnapshot,
    StartBrowser,
    UrlRules,
)

ADDRESS_CHARS = 1000
MAX_TREE_DEPTH = 100
"""Chromium can't hand over an accessibility tree that is much deeper."""
MAX_NOTES = 10
MAX_PAGES = 4
MAX_SCREENSHOT_HEIGHT = 4000
QUIET_SECONDS = 0.3
"""A page has settled when it has made no request for this long."""
WAIT_SECONDS = 5
"""How long to wait for a page's requests to end, and for an element to become usable."""
_WAIT_MILLISECONDS = WAIT_SECONDS * 1000
_NO_DOWNLOADS = "The browser downloads no files."
_HIDE_SCRIPT = "each => each.animate({visibility: 'hidden'}, {fill: 'forwards'})"
_UNHIDE_SCRIPT = "each => each.cancel()"
_SELECT_OPTIONS_SCRIPT = "each => each.tagName == 'SELECT' ? [...each.options].map(option => option.label) : null"


class PageController:
    """Controls the pages of one Chromium through Playwright. `start` must be called first."""

    def __init__(self) -> None:
        self._pages: list[Page] = []
        """The last page is the one in use. Each page was opened by the one before it."""
        self._notes: dict[str, None] = {}
        """The notes for the next snapshot, as an ordered set."""
        self._allowed_domains: tuple[str, ...] = ("*",)
        self._rules: UrlRules = ()
        self._accepts_dialogs = False
        self._accepts_new_page = False
        self._crashed = False
        self._open_requests: set[Request] = set()
        self._last_activity_at = 0.0

    async def start(self, command: StartBrowser) -> None:
        self._proxy = await GuardedSocksProxy(command.private, self._add_note, command.proxies).listen()
        browser = await chromium.launch(command)
        _, proxy_port = self._proxy.sockets[0].getsockname()
        self._profile = await chromium.new_profile(browser, proxy_port)
        self._profile.on("page", self._on_page)
        self._profile.on("dialog", self._on_dialog)
        self._profile.on("request", lambda request: self._open_requests.add(request))
        self._profile.on("requestfinished", self._on_request_ended)
        self._profile.on("requestfailed", self._on_request_ended)
        # Requests are intercepted through DevTools, because Playwright's own routes do not see redirects.
        self._devtools = await browser.new_browser_cdp_session()
        self._devtools.on("Fetch.requestPaused", self._on_request_paused)

    async def open(self, command: OpenPage) -> None:
        await self._close_all_pages()
        self._allowed_domains = command.allowed_domains
        self._accepts_new_page = True
        await self._apply_rules(command.rules)
        page = await self._profile.new_page()
        try:
            response = await page.goto(command.url, wait_until="commit")
        except Error as error:
            await page.close()
            cause = re.search(r"net::\w+|Download is starting", error.message)
            if not cause:
                raise
            reason = cause[0] if "::" in cause[0] else _NO_DOWNLOADS
            raise BrowserRefusedError(f"It was not opened. {' '.join(self._notes) or reason}") from None
        if response and response.status >= 400:
            self._add_note(f"The server answered with status {response.status}.")
        if response and response.headers.get("content-type", "").startswith("application/pdf"):
            self._add_note("It is a PDF, which web_fetch can read.")
        deadline = time.monotonic() + WAIT_SECONDS
        with suppress(Error):
            await page.wait_for_load_state(timeout=_WAIT_MILLISECONDS)
        await self._wait_until_settled(deadline)

    async def take_snapshot(self) -> PageSnapshot:
        """Read the page in use, and start again if it navigates or closes meanwhile."""
        while True:
            page = self._page
            address = _address_of(page)
            try:
                title = await page.title()
                page_outline = await _read_outline(page)
            except Error as error:
                if not (page.is_closed() or "navigat" in error.message):
                    raise
                continue
            if address == _address_of(page):
                notes = tuple(self._notes)
                self._notes.clear()
                return PageSnapshot(address, one_line(title, 200), notes, page_outline)

    async def take_screenshot(self) -> str:
        """Return a PNG in Base64. This uses DevTools, since Playwright would wait for a font that never loads."""
        devtools = await self._profile.new_cdp_session(self._page)
        height = (await devtools.send("Page.getLayoutMetrics"))["cssContentSize"]["height"]
        clip = {"x": 0, "y": 0, "width": chromium.WIDTH, "height": min(height, MAX_SCREENSHOT_HEIGHT), "scale": 1}
        picture = await devtools.send("Page.captureScreenshot", {"clip": clip, "captureBeyondViewport": True})
        await devtools.detach()
        return str(picture["data"])

    async def locate(self, command: CheckElement) -> None:
        """Raise `BrowserRefusedError` unless the element is still what the model saw, and can be used as it asks."""
        page = self._page
        expected = command.element
        current = (await _read_outline(page)).find(expected.label)
        # If the others of the same name have gone, the element is recognised by its ref, without the words around it.
        if current and current.unique and not expected.unique:
            current = replace(current, unique=False, around=expected.around)
        if _address_of(page) != command.address or current != expected:
            raise BrowserRefusedError("The page has changed since its last outline. Take a snapshot.")
        locator = page.locator(f"aria-ref={expected.ref}")
        try:
            await locator.hover(timeout=_WAIT_MILLISECONDS)
        except PlaywrightTimeoutError:
            raise BrowserRefusedError("It is covered by something else, or hidden, or does not stand still.") from None
        if not await locator.is_enabled(timeout=_WAIT_MILLISECONDS):
            raise BrowserRefusedError("It is disabled.")
        if command.text is not None:
            await _check_accepts_text(locator, expected.role, command.text)

    async def click_or_type(self, command: ClickOrType) -> None:
        page = self._page
        text = command.target.text
        locator = page.locator(f"aria-ref={command.target.element.ref}")
        self._allowed_domains = ("*",)
        self._accepts_dialogs = command.confirm
        self._accepts_new_page = True
        await self._apply_rules(command.rules)
        self._open_requests.clear()
        try:
            if text is None:
                await locator.click()
            elif await locator.evaluate(_SELECT_OPTIONS_SCRIPT) is None:
                await locator.fill(text)
            else:
                await locator.select_option(label=text)
            if command.submit:
                await locator.press("Enter")
        except Error as error:
            if re.search(r"Cannot type text into input|Malformed value", error.message.partition("\n")[0]):
                message = "The field takes only a number, or a date or a time as in 2030-01-31."
                raise BrowserRefusedError(message) from None
            if not page.is_closed():  # A pop-up's button may close the pop-up.
                raise
        else:
            await self._wait_until_settled(time.monotonic() + WAIT_SECONDS)
        finally:
            self._accepts_dialogs = False

    @property
    def _page(self) -> Page:
        if self._crashed:
            raise BrowserBrokenError("the page crashed")
        if not self._pages:
            raise BrowserRefusedError("The page has closed itself.")
        return self._pages[-1]

    async def _close_all_pages(self) -> None:
        self._accepts_new_page = False
        for page in list(self._pages):
            await page.close()
        self._notes.clear()
        self._open_requests.clear()
        self._crashed = False

    async def _apply_rules(self, rules: UrlRules) -> None:
        """Intercept requests from now on. With no rule on URLs, only pages and frames need to be checked."""
        self._rules = rules
        pattern = {"urlPattern": "*"} if any(rules) else {"resourceType": "Document"}
        await self._devtools.send("Fetch.enable", {"patterns": [pattern]})

    def _add_note(self, text: str) -> None:
        if len(self._notes) < MAX_NOTES:
            self._notes[one_line(text, 600)] = None

    async def _wait_until_settled(self, deadline: float) -> None:
        self._last_activity_at = time.monotonic()
        while self._open_requests or time.monotonic() < self._last_activity_at + QUIET_SECONDS:
            if time.monotonic() > deadline:
                self._add_note("The page is still loading. A later snapshot may show more.")
                return
            await asyncio.sleep(0.05)

    def _on_request_ended(self, request: Request) -> None:
        if request in self._open_requests:
            self._open_requests.remove(request)
            self._last_activity_at = time.monotonic()

    async def _on_request_paused(self, event: dict[str, Any]) -> None:
        self._last_activity_at = time.monotonic()
        request_id = {"requestId": event["requestId"]}
        refusal = self._request_refusal(event["request"]["url"], is_document=event["resourceType"] == "Document")
        with suppress(Error):  # The request's page may have closed meanwhile.
            if refusal:
                self._add_note(refusal)
                await self._devtools.send("Fetch.failRequest", request_id | {"errorReason": "Aborted"})
            else:
                await self._devtools.send("Fetch.continueRequest", request_id)

    def _request_refusal(self, url: str, *, is_document: bool) -> str | None:
        """Return why a page may not make this request, or None if it may."""
        if any(any(restricting_clauses(clauses, partial(match_url, url))) for clauses in self._rules):
            return f"The rules deny this address, or want an approval to open it by itself: {url}"
        if is_document and not address_guard.is_listed(urlsplit(url).hostname or "", self._allowed_domains):
            return f"It redirects to another site, or embeds one. Open that by itself if you need it: {url}"
        return None

    def _on_page(self, page: Page) -> Awaitable[None] | None:
        """Adopt a new page, or close it. This is not `async`, so that a page is known when `new_page` returns."""
        if not self._accepts_new_page or len(self._pages) >= MAX_PAGES:
            self._add_note(f"A pop-up was closed: {page.url}")
            return _close_quietly(page)
        if self._pages:
            self._add_note("A new tab has opened, and this is it.")
        self._accepts_new_page = False
        self._pages.append(page)
        page.on("close", lambda _: self._pages.remove(page))
        page.on("crash", self._on_crash)
        page.on("download", lambda _: self._add_note(_NO_DOWNLOADS))
        page.on("filechooser", lambda _: self._add_note("The page asked for a file, and uploads are off."))
        return None

    def _on_crash(self, page: Page) -> None:
        self._crashed = True

    async def _on_dialog(self, dialog: Dialog) -> None:
        accept = self._accepts_dialogs or dialog.type in ("alert", "beforeunload")
        if dialog.type != "beforeunload":
            answer = "OK." if accept else "Cancel. For OK, act again with confirm."
            self._add_note(f'A dialog said "{one_line(dialog.message, 300)}", and was answered with {answer}')
        with suppress(Error):
            if accept:
                await dialog.accept(dialog.default_value)
            else:
                await dialog.dismiss()


def _address_of(page: Page) -> str:
    """Return the page's URL without a user name, which could be mistaken for the host."""
    return re.sub(r"^(\w+://)[^/]*@", r"\1", page.url)[:ADDRESS_CHARS]


async def _check_accepts_text(locator: Locator, role: str, text: str) -> None:
    options = await locator.evaluate(_SELECT_OPTIONS_SCRIPT)
    if options is not None:
        if text not in options:
            raise BrowserRefusedError("It has no such option.")
        return
    with suppress(Error):  # The element is no field at all.
        if role in {*FIELD_ROLES, "generic"} and await locator.is_editable(timeout=_WAIT_MILLISECONDS):
            return
    raise BrowserRefusedError("It takes no text.")


async def _read_outline(page: Page) -> PageOutline:
    """Return the page's outline. Frames that have yet to load are hidden meanwhile, or Playwright would wait."""
    animations = []
    for frame in page.frames:
        if not frame.url:
            with suppress(Error):  # The frame has gone.
                frame_element = await frame.frame_element()
                animations.append(await frame_element.evaluate_handle(_HIDE_SCRIPT))
    try:
        # Start from the root, because Playwright would also wait for a body.
        tree = await page.locator(":root").aria_snapshot_json(mode="ai", depth=MAX_TREE_DEPTH)
    finally:
        for animation in animations:
            with suppress(Error):
                await animation.evaluate(_UNHIDE_SCRIPT)
    return build_outline(tree, str(await page.evaluate("document.baseURI")))


async def _close_quietly(page: Page) -> None:
    with suppress(Error):
        await page.close()
