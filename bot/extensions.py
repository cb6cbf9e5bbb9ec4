"""Loads the tools, hooks and channels that installed packages offer through entry points."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint, entry_points
from typing import Any, TypeVar

from agent.hooks.contract import Hook
from agent.tools.contract import Tool
from bot.config import StartError
from channels.contract import Channel, Inbox

T = TypeVar("T")

Options = Mapping[str, Any]


@dataclass
class Extensions:
    tools: list[Tool] = field(default_factory=list)
    hooks: list[Hook] = field(default_factory=list)
    channels: dict[str, Callable[[Inbox], Channel]] = field(default_factory=dict)


def load(wanted: Mapping[str, Options]) -> Extensions:
    """Only those that the config names. A package that is merely installed gets no say."""
    loaded = Extensions()
    for name, options in wanted.items():
        points = {kind: entry_points(group=f"threadhand.{kind}", name=name) for kind in ("tools", "hooks", "channels")}
        if not any(points.values()):
            raise StartError(f"extensions.{name}: no installed package has an entry point of that name; install it")
        try:
            loaded.tools += (each for point in points["tools"] for each in _items(point, options, Tool))
            loaded.hooks += (each for point in points["hooks"] for each in _items(point, options, Hook))
            for point in points["channels"]:
                loaded.channels[f"ext:{name}"] = _builder(f"ext:{name}", point.load(), options)
        except Exception as error:
            raise StartError(f"extensions.{name}: it can't be loaded: {type(error).__name__}: {error}") from error
    return loaded


def _items(point: EntryPoint, options: Options, kind: type[T]) -> Iterator[T]:
    found = point.load()
    found = found(options) if callable(found) else found
    for each in found if isinstance(found, list | tuple) else [found]:
        if not isinstance(each, kind):
            raise TypeError(f"{point.value} gives a {type(each).__name__}, which is no {kind.__name__}")
        yield each


def _builder(
    account: str, make: Callable[[str, Inbox, Options], Channel], options: Options
) -> Callable[[Inbox], Channel]:
    def build(inbox: Inbox) -> Channel:
        try:
            return make(account, inbox, options)
        except Exception as error:
            name = account.removeprefix("ext:")
            raise StartError(
                f"extensions.{name}: its channel can't be made: {type(error).__name__}: {error}"
            ) from error

    return build
