"""Carries out orders on a browser's pages, and deals with what those do by themselves."""

import asyncio
import re
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from playwright.async_api import Dialog, Error, Page, Request
from playwright.async_api import TimeoutError as TimedOut

from agent.browser import chromium
from agent.browser.orders import Act, Aim, Broken, Open, Refused, Start, UrlRules, View
from agent.browser.outline import FIELDS, Outline, outline
from agent.browser.proxy import Proxy
from agent.permissions.matching import holding_back, url_fit
from agent.web import guard
from agent.wording import one_line

ADDRESS_CHARS = 1000
MOST_LEVELS = 100
"""Chromium can't hand over a tree that is much deeper."""
MOST_NOTES = 10
MOST_PAGES = 4
MOST_PIXELS_DOWN = 4000
QUIET_SECONDS = 0.3
PATIENCE_SECONDS = 5
"""For a page's requests to end, and for an element to come within reach."""
_NO_DOWNLOADS = "The browser downloads no files."
_VEIL = "each => each.animate({visibility: 'hidden'}, {fill: 'forwards'})"
_OPTIONS = "each => each.tagName == 'SELECT' ? [...each.options].map(option => option.label) : null"


class Tabs:
    """The last page is the one in use. Those before it have opened it."""

    def __init__(self) -> None:
        self._pages: list[Page] = []
        self._notes: dict[str, None] = {}
        self._within: tuple[str, ...] = ("*",)
        self._rules: UrlRules = ()
        self._confirming = self._expecting_page = self._crashed = False
        self._loading: set[Request] = set()
        self._stirred_at = 0.0

    async def start(self, order: Start) -> None:
        self._proxy = await Proxy(order.private, self._note, order.proxies).listen()
        browser = await chromium.launch(order)
        self._context = await chromium.new_profile(browser, self._proxy.sockets[0].getsockname()[1])
        self._context.on("page", self._on_page)
        self._context.on("dialog", self._on_dialog)
        self._context.on("request", lambda request: self._loading.add(request))
        self._context.on("requestfinished", self._on_loaded)
        self._context.on("requestfailed", self._on_loaded)
        # Playwright's own routes do not see redirects.
        self._devtools = await browser.new_browser_cdp_session()
        self._devtools.on("Fetch.requestPaused", self._on_request)

    async def _apply(self, rules: UrlRules) -> None:
        """With no rule on URLs, only pages and frames need to be looked at."""
        self._rules = rules
        pattern = {"urlPattern": "*"} if any(rules) else {"resourceType": "Document"}
        await self._devtools.send("Fetch.enable", {"patterns": [pattern]})

    async def open(self, order: Open) -> None:
        self._expecting_page = False
        for page in list(self._pages):
            await page.close()
        self._notes.clear()
        self._loading.clear()
        self._within, self._expecting_page, self._crashed = order.within, True, False
        await self._apply(order.rules)
        page = await self._context.new_page()
        try:
            response = await page.goto(order.url, wait_until="commit")
        except Error as error:
            await page.close()
            cause = re.search(r"net::\w+|Download is starting", error.message)
            if not cause:
                raise
            told = " ".join(self._notes) or (cause[0] if "::" in cause[0] else _NO_DOWNLOADS)
            raise Refused(f"It was not opened. {told}") from None
        if response and response.status >= 400:
            self._note(f"The server answered with status {response.status}.")
        if response and response.headers.get("content-type", "").startswith("application/pdf"):
            self._note("It is a PDF, which web_fetch can read.")
        began = time.monotonic()
        with suppress(Error):
            await page.wait_for_load_state(timeout=PATIENCE_SECONDS * 1000)
        await self._settle(began)

    async def look(self) -> View:
        while True:
            page = self._page
            address = _address(page)
            try:
                title, seen = await page.title(), await _outline(page)
            except Error as error:
                if not (page.is_closed() or "navigat" in error.message):
                    raise
                continue
            if address == _address(page):
                notes, self._notes = tuple(self._notes), {}
                return View(address, one_line(title, 200), notes, seen)

    async def shoot(self) -> str:
        """Playwright's own screenshot would wait for a font that never comes."""
        devtools = await self._context.new_cdp_session(self._page)
        height = (await devtools.send("Page.getLayoutMetrics"))["cssContentSize"]["height"]
        clip = {"x": 0, "y": 0, "width": chromium.WIDTH, "height": min(height, MOST_PIXELS_DOWN), "scale": 1}
        picture = await devtools.send("Page.captureScreenshot", {"clip": clip, "captureBeyondViewport": True})
        await devtools.detach()
        return str(picture["data"])

    async def aim(self, order: Aim) -> None:
        page, wanted, patience = self._page, order.element, PATIENCE_SECONDS * 1000
        now = (await _outline(page)).find(wanted.label)
        # One that had twins is told by its ref alone, once they are gone.
        if now and now.unique and not wanted.unique:
            now = replace(now, unique=False, around=wanted.around)
        if _address(page) != order.address or now != wanted:
            raise Refused("The page has changed since its last outline. Take a snapshot.")
        target = page.locator(f"aria-ref={wanted.ref}")
        try:
            await target.hover(timeout=patience)
        except TimedOut:
            raise Refused("It is covered by something else, or hidden, or does not stand still.") from None
        if not await target.is_enabled(timeout=patience):
            raise Refused("It is disabled.")
        if order.text is None:
            return
        if (options := await target.evaluate(_OPTIONS)) is not None:
            if order.text not in options:
                raise Refused("It has no such option.")
            return
        with suppress(Error):  # It is no field at all.
            if wanted.role in {*FIELDS, "generic"} and await target.is_editable(timeout=patience):
                return
        raise Refused("It takes no text.")

    async def act(self, order: Act) -> None:
        page, text = self._page, order.aim.text
        target = page.locator(f"aria-ref={order.aim.element.ref}")
        self._within, self._confirming, self._expecting_page = ("*",), order.confirm, True
        await self._apply(order.rules)
        self._loading.clear()
        try:
            if text is None:
                await target.click()
            elif await target.evaluate(_OPTIONS) is None:
                await target.fill(text)
            else:
                await target.select_option(label=text)
            if order.submit:
                await target.press("Enter")
        except Error as error:
            if re.search(r"Cannot type text into input|Malformed value", error.message.partition("\n")[0]):
                raise Refused("The field takes only a number, or a date or a time as in 2030-01-31.") from None
            if not page.is_closed():  # A pop-up's button may close it.
                raise
        else:
            await self._settle(time.monotonic())
        finally:
            self._confirming = False

    @property
    def _page(self) -> Page:
        if self._crashed:
            raise Broken("the page crashed")
        if not self._pages:
            raise Refused("The page has closed itself.")
        return self._pages[-1]

    def _note(self, text: str) -> None:
        if len(self._notes) < MOST_NOTES:
            self._notes[one_line(text, 600)] = None

    async def _settle(self, began: float) -> None:
        self._stirred_at = time.monotonic()
        while self._loading or time.monotonic() < self._stirred_at + QUIET_SECONDS:
            if time.monotonic() > began + PATIENCE_SECONDS:
                self._note("The page is still loading. A later snapshot may show more.")
                return
            await asyncio.sleep(0.05)

    def _on_loaded(self, request: Request) -> None:
        if request in self._loading:
            self._loading.remove(request)
            self._stirred_at = time.monotonic()

    async def _on_request(self, event: dict[str, Any]) -> None:
        url, key = event["request"]["url"], {"requestId": event["requestId"]}
        self._stirred_at = time.monotonic()
        with suppress(Error):  # Its page has gone meanwhile.
            if any(any(holding_back(each, partial(url_fit, url))) for each in self._rules):
                self._note(f"The rules deny this address, or want an approval to open it by itself: {url}")
            elif event["resourceType"] == "Document" and not guard.is_listed(
                urlsplit(url).hostname or "", self._within
            ):
                self._note(f"It redirects to another site, or embeds one. Open that by itself if you need it: {url}")
            else:
                await self._devtools.send("Fetch.continueRequest", key)
                return
            await self._devtools.send("Fetch.failRequest", key | {"errorReason": "Aborted"})

    def _on_page(self, page: Page) -> Any:
        """Not `async`, so that a page is known by the time that `new_page` returns."""
        if not self._expecting_page or len(self._pages) >= MOST_PAGES:
            self._note(f"A pop-up was closed: {page.url}")
            return _close(page)
        if self._pages:
            self._note("A new tab has opened, and this is it.")
        self._expecting_page = False
        self._pages.append(page)
        page.on("close", lambda _: self._pages.remove(page))
        page.on("crash", lambda _: setattr(self, "_crashed", True))
        page.on("download", lambda _: self._note(_NO_DOWNLOADS))
        page.on("filechooser", lambda _: self._note("The page asked for a file, and uploads are off."))
        return None

    async def _on_dialog(self, dialog: Dialog) -> None:
        agreed = self._confirming or dialog.type in ("alert", "beforeunload")
        answer = "OK." if agreed else "Cancel. For OK, act again with confirm."
        if dialog.type != "beforeunload":
            self._note(f'A dialog said "{one_line(dialog.message, 300)}", and was answered with {answer}')
        with suppress(Error):
            await (dialog.accept(dialog.default_value) if agreed else dialog.dismiss())


def _address(page: Page) -> str:
    """Without a user's name, which could pass for the host."""
    return re.sub(r"^(\w+://)[^/]*@", r"\1", page.url)[:ADDRESS_CHARS]


async def _outline(page: Page) -> Outline:
    """Playwright would wait for each frame that has yet to load, so those are hidden meanwhile."""
    veils = []
    for frame in page.frames:
        if not frame.url:
            with suppress(Error):  # It has gone.
                veils.append(await (await frame.frame_element()).evaluate_handle(_VEIL))
    try:
        # From the root, since it would also wait for a body.
        tree = await page.locator(":root").aria_snapshot_json(mode="ai", depth=MOST_LEVELS)
    finally:
        for veil in veils:
            with suppress(Error):
                await veil.evaluate("each => each.cancel()")
    return outline(tree, str(await page.evaluate("document.baseURI")))


async def _close(page: Page) -> None:
    with suppress(Error):
        await page.close()
