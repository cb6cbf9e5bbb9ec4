"""The commands that the bot sends to a browser's driver, and the driver's replies. Each is one line of JSON."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from agent.matching.patterns import ResourceClause
from agent.net.proxies import OutboundProxies
from bot.features.browser.page_outline import PageElement, PageOutline

UrlRules = tuple[tuple[ResourceClause, ...], ...]
"""The rules on URLs. They apply to every request of a page until the next `OpenPage` or `ClickOrType`."""


class BrowserRefusedError(Exception):
    """A command had no effect, and the browser can still be used. The message is for the model."""


class BrowserBrokenError(Exception):
    """The browser can't be used any more, and the command may have taken effect. The message is a clause."""


@dataclass(frozen=True, kw_only=True)
class StartBrowser:
    """The command to start Chromium and its proxy. It must come first."""

    program: str
    sandbox: bool
    private: tuple[str, ...]
    """The private names and networks that pages may reach."""
    proxies: OutboundProxies = field(default_factory=OutboundProxies)
    """The operator's proxies. They come in this command so that Chromium's environment holds no password."""
    kind: Literal["start"] = "start"


@dataclass(frozen=True)
class OpenPage:
    """The command to close all pages and open a URL."""

    url: str
    allowed_domains: tuple[str, ...]
    """The only domains that a page or a frame may come from, until the next `OpenPage` or `ClickOrType`."""
    rules: UrlRules = ()
    kind: Literal["open"] = "open"


@dataclass(frozen=True)
class TakeSnapshot:
    """The command to return a `PageSnapshot` of the open page."""

    kind: Literal["snapshot"] = "snapshot"


@dataclass(frozen=True)
class TakeScreenshot:
    """The command to return a picture of the open page."""

    kind: Literal["screenshot"] = "screenshot"


@dataclass(frozen=True)
class CheckElement:
    """The command to check that an element is unchanged and usable.

    This is the part of clicking or typing that can fail with no effect, so it is sent before `ClickOrType`.
    """

    address: str
    element: PageElement
    text: str | None
    """The text to type, or None for a click."""
    kind: Literal["locate"] = "locate"


@dataclass(frozen=True, kw_only=True)
class ClickOrType:
    """The command to click or type in an element that has just been located."""

    target: CheckElement
    submit: bool
    """True to press Enter afterwards."""
    confirm: bool
    """True to answer a dialog with OK."""
    rules: UrlRules = ()
    kind: Literal["act"] = "act"


BrowserCommand = Annotated[
    StartBrowser | OpenPage | TakeSnapshot | TakeScreenshot | CheckElement | ClickOrType, Field(discriminator="kind")
]


@dataclass(frozen=True)
class PageSnapshot:
    """The open page in the form that the model reads."""

    address: str
    title: str
    notes: tuple[str, ...]
    """What has happened since the last snapshot, such as a dialog or a blocked request."""
    outline: PageOutline


@dataclass(frozen=True)
class DriverReply:
    """The driver's answer to one command. At most one field is set."""

    refused: str = ""
    """The message of a `BrowserRefusedError`."""
    broken: str = ""
    """The message of a `BrowserBrokenError`."""
    snapshot: PageSnapshot | None = None
    screenshot: str = ""
    """A PNG, in Base64."""
