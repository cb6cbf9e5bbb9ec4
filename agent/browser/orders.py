"""What the bot and a browser's process say to each other, as one line of JSON each."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from agent.browser.outline import Element, Outline
from agent.permissions.matching import Clause
from agent.web.proxies import Proxies

UrlRules = tuple[tuple[Clause, ...], ...]
"""The rules on URLs, which hold for every request of a page until the next `Open` or `Act`."""


class Refused(Exception):
    """Nothing was done, and the browser can go on. The message is for the model."""


class Broken(Exception):
    """The browser is of no more use, and the order may have been carried out. The message is a clause."""


@dataclass(frozen=True)
class Start:
    program: str
    sandbox: bool
    private: tuple[str, ...]
    proxies: Proxies = field(default_factory=Proxies)
    """They are sent in the order, so that Chromium's environment holds no password."""
    kind: Literal["start"] = "start"


@dataclass(frozen=True)
class Open:
    url: str
    within: tuple[str, ...]
    """The only domains that a page or a frame may come from, until the next `Open` or `Act`."""
    rules: UrlRules = ()
    kind: Literal["open"] = "open"


@dataclass(frozen=True)
class Look:
    kind: Literal["look"] = "look"


@dataclass(frozen=True)
class Shoot:
    kind: Literal["shoot"] = "shoot"


@dataclass(frozen=True)
class Aim:
    """All of a click or of typing that can fail with no effect."""

    address: str
    element: Element
    text: str | None
    """None for a click."""
    kind: Literal["aim"] = "aim"


@dataclass(frozen=True)
class Act:
    aim: Aim
    submit: bool
    confirm: bool
    rules: UrlRules = ()
    kind: Literal["act"] = "act"


Order = Annotated[Start | Open | Look | Shoot | Aim | Act, Field(discriminator="kind")]


@dataclass(frozen=True)
class View:
    address: str
    title: str
    notes: tuple[str, ...]
    outline: Outline


@dataclass(frozen=True)
class Reply:
    refused: str = ""
    broken: str = ""
    view: View | None = None
    picture: str = ""
    """A PNG, in Base64."""
