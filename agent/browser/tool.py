"""The tool `browser`. Its actions that only look are reads, and clicking and typing are writes."""

import asyncio
import base64
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import Annotated, Any, Literal

from pydantic import Field
from yarl import URL

from agent.browser.browser import START_SECONDS, Browser
from agent.browser.orders import Act, Aim, Broken, Open, Refused, Shoot, UrlRules, View
from agent.browser.pool import Pool
from agent.files.names import name_of_picture
from agent.permissions.resources import Resource
from agent.tools.contract import Caller, Caution, CutOff, Desk, Preview, Scope, Tool, ToolError
from agent.tools.function import tool
from agent.web import fetching, guard, vouching
from agent.wording import fenced, paragraphs
from storage.blobs import Blobs
from storage.records import File

_NO_PAGE = (
    "No page is open. If one was, it is gone, perhaps with its cookies and all that was typed: "
    "a browser does not outlast a restart or a long pause. Open the page again."
)
_NEW = "This is a new browser, with no cookies or pages from before."
_MOST_ORDERS = 4
"""In one call, with one to spare for the wait behind another."""


def browser_tool(pool: Pool, domains: Sequence[str], blobs: Blobs) -> Tool:
    def caution(desk: Desk, action: str, url: str, **_: object) -> Caution | None:
        return vouching.caution(desk, _target(url), domains) if action == "open" else None

    def opens(desk: Desk, action: str, url: str, **_: object) -> list[Resource]:
        return [fetching.resource_of(_target(url))] if action == "open" else []

    def scope(desk: Desk, action: str, url: str, **_: object) -> Scope | None:
        return fetching.host_scope("browser", _target(url)) if action == "open" else None

    def preview(desk: Desk, url: str, element: str, text: str, action: str, submit: bool, confirm: bool) -> Preview:
        view = _view(pool.of(desk.outlet.session.id))
        return _described(Act(_aim(view, url, element, text if action == "type" else None), submit, confirm), view)

    @tool(
        read_only=True,
        opt_in=True,
        timeout=START_SECONDS + _MOST_ORDERS * pool.settings.timeout,
        preview=preview,
        caution=caution,
        judged_as=_judged,
        opens=opens,
        scope=scope,
    )
    async def browser(
        caller: Caller,
        action: Literal["open", "snapshot", "click", "type", "screenshot"],
        element: Annotated[str, Field(description='As in the outline: button "Save", or link "Edit" #e12.')] = "",
        url: Annotated[str, Field(description="What to open. To click or type, the open page's address.")] = "",
        text: Annotated[str, Field(description="Replaces a field's text, or picks an option.", max_length=10_000)] = "",
        submit: Annotated[bool, Field(description="Press Enter after typing.")] = False,
        confirm: Annotated[bool, Field(description="Answer a dialog with OK.")] = False,
    ) -> str | File:
        """Use a web page in a real browser. screenshot posts it in the thread. The other actions give its outline."""
        target = _target(url) if action == "open" else None
        if not (target or pool.of(caller.session.id)):
            raise ToolError(_NO_PAGE)
        async with pool.held(caller.session.id) as held:
            try:
                rules = tuple(caller.guard.url_clauses())
                if target:
                    return await _open(held, target, domains, rules)
                view = _view(held)
                if action in ("click", "type"):
                    aim = _aim(view, url, element, text if action == "type" else None)
                    return await _act(held, Act(aim, submit and action == "type", confirm, rules))
                return _shown(await held.look()) if action == "snapshot" else await _shoot(held, blobs)
            except Refused as error:
                raise ToolError(str(error)) from None
            except Broken as error:
                raise ToolError(_closed(error)) from None

    reading = replace(browser, preview=None)
    actions = {
        "open": replace(reading, description="Open a page in the browser."),
        "snapshot": replace(reading, description="Read the page that is open in the browser."),
        "screenshot": replace(reading, description="Post a picture of the page that is open in the browser."),
        "click": replace(browser, description="Click on a web page.", read_only=False),
        "type": replace(browser, description="Type on a web page.", read_only=False),
    }
    return replace(reading, actions=actions)


async def _open(browser: Browser, url: URL, domains: Sequence[str], rules: UrlRules) -> str:
    if new := not browser.started:
        await browser.start()
    browser.view = None
    # A listed site is opened unasked, and its open redirect would carry the model's words anywhere.
    within = tuple(domains) if guard.is_listed(url.raw_host or "", domains) else ("*",)
    await browser.ask(Open(str(url), within, rules))
    return paragraphs(_NEW if new else "", _shown(await browser.look()))


async def _act(browser: Browser, act: Act) -> str:
    done = "Clicked." if act.aim.text is None else "Typed."
    try:
        await browser.ask(act.aim)
        try:
            await browser.ask(act)
        except Broken as error:
            raise CutOff(f"the browser was closed: {error}") from None
    except Refused as error:
        raise ToolError(f"Nothing was done. {error}") from None
    # From here on a fault is no error, for that would mean that the call had no effect and may be repeated.
    try:
        return paragraphs(done, _shown(await browser.look()))
    except Refused as error:
        return f"{done} {error}"
    except Broken as error:
        return f"{done} {_closed(error)}"


async def _shoot(browser: Browser, blobs: Blobs) -> File:
    picture = base64.b64decode((await browser.ask(Shoot())).picture)
    name = name_of_picture(_view(browser).title, "page")
    return File(name, "image/png", len(picture), await asyncio.to_thread(blobs.put, picture))


def _view(browser: Browser | None) -> View:
    if not (browser and (view := browser.view)):
        raise ToolError(_NO_PAGE)
    return view


def _aim(view: View, url: str, label: str, text: str | None) -> Aim:
    """The call names its page and its element, so that is all that it can ever touch."""
    if _normal(url) != _normal(view.address):
        raise ToolError(f"Nothing was done. url must be the address of the open page, which is {view.address}")
    if not (element := view.outline.find(label.strip())):
        near = get_close_matches(label[:200], [each.label for each in view.outline.elements[:500]], cutoff=0.4)
        hint = f" The nearest: {', '.join(near)}." if near else ""
        raise ToolError(f"Nothing was done. The page's last outline has no such element.{hint}")
    return Aim(view.address, element, text)


def _described(act: Act, view: View) -> Preview:
    element, text = act.aim.element, act.aim.text
    facts = {
        "Click" if text is None else "Type in": element.called,
        "Beside": element.around,
        "Leads to": element.link,
        "Inside": "a frame, which may be another site's" if element.framed else "",
        "Address": view.address,
    }
    # In a code block, the page's words can't become links or mentions.
    basis = "\n".join(f"{key}: {value}" for key, value in facts.items() if value)
    told = paragraphs(
        fenced(basis + (f"\nPage: {view.title}" if view.title else "")),
        "" if text is None else f"The text, {'and then' if act.submit else 'without'} Enter:\n\n{fenced(text)}",
        "If the page asks whether you are sure, the answer is OK." if act.confirm else "",
    )
    return Preview(told, ("action", "url", "element", "text", "submit", "confirm"), basis)


def _shown(view: View) -> str:
    head = [f"Address: {view.address}", f"Title: {view.title}", *(f"Note: {each}" for each in view.notes)]
    return paragraphs("\n".join(head), view.outline.text or "The page is empty.")


def _closed(cause: Broken) -> str:
    return f"The browser was closed, because {cause}."


def _target(text: str) -> URL:
    if not text.strip():
        raise ToolError("url is missing.")
    url = fetching.parsed(text, keep_fragment=True)
    # In any other, Chromium might read a different host than the one that was judged.
    if not re.fullmatch(r"[a-z0-9_.:-]+", url.raw_host or ""):
        raise ToolError("That is no valid URL.")
    return url.with_path(url.raw_path, encoded=True, keep_query=True, keep_fragment=True)


def _normal(address: str) -> str:
    """A pop-up's may be no URL that could be opened, such as about:blank."""
    try:
        return str(_target(address))
    except ToolError:
        return address


def _judged(arguments: Mapping[str, Any]) -> Mapping[str, Any]:
    return {**arguments, "url": _normal(arguments.get("url", "")), "element": arguments.get("element", "").strip()}
