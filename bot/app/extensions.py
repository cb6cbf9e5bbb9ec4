"""Loads the tools, hooks and channels that installed packages offer through entry points."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint, entry_points
from typing import Any, TypeVar

from agent.hooks.base import Hook
from agent.tools.base import Tool
from bot.config.base import StartError
from channels.base import Channel, Inbox

T = TypeVar("T")

Options = Mapping[str, Any]


@dataclass
class LoadedExtensions:
    """The tools, hooks and channels of all the extensions that the config names."""

    tools: list[Tool] = field(default_factory=list)
    hooks: list[Hook] = field(default_factory=list)
    channels: dict[str, Callable[[Inbox], Channel]] = field(default_factory=dict)


def load_extensions(wanted: Mapping[str, Options]) -> LoadedExtensions:
    """Load the extensions that the config names. A package that is only installed has no effect."""
    loaded = LoadedExtensions()
    for name, options in wanted.items():
        points = {kind: entry_points(group=f"threadhand.{kind}", name=name) for kind in ("tools", "hooks", "channels")}
        if not any(points.values()):
            raise StartError(f"extensions.{name}: no installed package has an entry point of that name; install it")
        try:
            loaded.tools += (tool for point in points["tools"] for tool in _offered_by(point, options, Tool))
            loaded.hooks += (hook for point in points["hooks"] for hook in _offered_by(point, options, Hook))
            for point in points["channels"]:
                loaded.channels[f"ext:{name}"] = _channel_builder(f"ext:{name}", point.load(), options)
        except Exception as error:
            raise StartError(f"extensions.{name}: it can't be loaded: {type(error).__name__}: {error}") from error
    return loaded


def _offered_by(point: EntryPoint, options: Options, kind: type[T]) -> Iterator[T]:
    """Yield what an entry point offers: one item, a list of items, or a function of the options that returns these."""
    offered = point.load()
    if callable(offered):
        offered = offered(options)
    for item in offered if isinstance(offered, list | tuple) else [offered]:
        if not isinstance(item, kind):
            raise TypeError(f"{point.value} gives a {type(item).__name__}, which is no {kind.__name__}")
        yield item


def _channel_builder(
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
