"""The declarations of the features that are not on `Feature` yet. Each function moves to its feature's `declare`."""

from typing import Any

from bot.config.declarations import Declarations, references


def declarations(settings: Any) -> list[Declarations]:
    return [declare(settings) for name, declare in globals().items() if name.startswith("declare_")]


def declare_web_tools(settings: Any) -> Declarations:
    return Declarations(tool_groups={"web": ("web_fetch", "web_search")})


def declare_browser(settings: Any) -> Declarations:
    return Declarations(reserved_tool_names=["browser"])


def declare_knowledge(settings: Any) -> Declarations:
    named, tools = [], []
    for name, folder in settings.knowledge.items():
        tools += folder.tool_names(name)
        named += references(f"knowledge.{name}.agents", "agent", folder.agents)
        named += references(f"knowledge.{name}.experts", "person", folder.experts)
        named += references(f"knowledge.{name}.places", "place", folder.places)
        named += references(f"knowledge.{name}.embedding_model", "model", folder.embedding_model)
    return Declarations(references=named, tool_groups={"knowledge": tools}, public_url_sections=["knowledge"])
