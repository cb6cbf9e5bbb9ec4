"""The declarations of the features that are not on `Feature` yet. Each function moves to its feature's `declare`."""

from typing import Any

from bot.config.cross_checks import check_names_exist
from bot.config.declarations import Declarations, references


def declarations(settings: Any) -> list[Declarations]:
    return [declare(settings) for name, declare in globals().items() if name.startswith("declare_")]


def declare_project_tools(settings: Any) -> Declarations:
    folder = ("read_file", "list_files", "search_files", "share_file", "write_file", "edit_file")
    return Declarations(tool_groups={"folder": folder})


def declare_coding(settings: Any) -> Declarations:
    return Declarations(tool_groups={"git": ("show_changes", "open_pull_request")})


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


def declare_custom_tools(settings: Any) -> Declarations:
    tools = settings.tools
    fields = ("url", "headers", "body", "command", "env")
    values = {name: {field: getattr(tool, field) for field in fields} for name, tool in tools.items()}
    variables = {each.name: each.value for tool in tools.values() for each in tool.variables if each.value}
    return Declarations(free_form_values={"tools": values}, variables=variables)


def declare_automation(settings: Any) -> Declarations:
    triggers = {f"webhooks.{name}": route for name, route in settings.webhooks.items()}
    triggers |= {f"jobs.{name}": job for name, job in settings.jobs.items()}
    parts, named = dict(triggers), []
    for name, workflow in settings.workflows.items():
        named += references(f"workflows.{name}.users", "person", workflow.users)
        parts[f"workflows.{name}"] = workflow
        parts |= {f"workflows.{name}.steps[{n}]": step for n, step in enumerate(workflow.steps, 1)}
    for key, part in parts.items():
        named += references(f"{key}.agent", "agent", part.agent)
        named += references(f"{key}.project", "project", getattr(part, "project", None))
    for name, job in settings.jobs.items():
        named += references(f"jobs.{name}.deliver_to", "place", job.deliver_to)
    # These two checks belong in a model validator of the feature's config.
    flows = [(f"{key}.workflows", name) for key, each in triggers.items() for name in each.workflows]
    check_names_exist("workflow", flows, settings.workflows)
    if twice := next((use for use in flows if flows.count(use) > 1), None):
        raise ValueError(f"{twice[0]}: {twice[1]!r} is there twice; list it once")
    return Declarations(
        references=named,
        senders={"webhook": settings.webhooks, "job": settings.jobs},
        answer_receiving_senders=[
            f"webhook:{name}" for name, route in settings.webhooks.items() if route.wait or route.callback_url
        ],
        destinations={f"{key}.deliver_to": each.deliver_to for key, each in triggers.items() if each.deliver_to},
    )
