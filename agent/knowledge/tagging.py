"""The tool `tag_NAME_experts`, which mentions a folder's experts when its documents have no answer."""

from dataclasses import replace

from agent.knowledge.settings import KnowledgeSettings
from agent.permissions.directory import Directory
from agent.permissions.paging import MOST_PEOPLE
from agent.tools.contract import Desk, Tool, ToolError
from agent.tools.function import tool
from agent.wording import escape
from storage import tallies
from storage.records import Content, PostKind, Session

TAG_AGAIN_SECONDS = 86400
"""The experts are tagged at most once in this time in one thread."""


def tag_experts_tool(name: str, settings: KnowledgeSettings, directory: Directory) -> Tool:
    """Return the tool for the folder of this name, which must have experts."""
    search_name, tool_name = settings.tool_names(name)

    # The tool counts as a read, so that it needs no approval: the config chooses the people, and the text is fixed.
    @tool(read_only=True, name=tool_name, serves=settings.serves)
    def tag(desk: Desk) -> str:
        outlet = desk.outlet
        session = outlet.session
        if session.private_to or session.direct_with or f"{session.platform}:dm" in session.places:
            raise ToolError("Nobody was tagged, since nobody else can see this. Suggest asking in a shared channel.")
        experts = _experts_on_platform(settings, directory, session.platform)
        if not (experts and session.place and session.platform in ("slack", "matrix")):
            raise ToolError("Nobody was tagged, since none of the experts can be mentioned here.")
        counters = {key: tallies.take(outlet.conn, key) for key in _counter_keys(name, session)}
        if any(count and outlet.now - tagged_at < TAG_AGAIN_SECONDS for count, tagged_at in counters.values()):
            return "The experts were tagged in this thread already, and are not tagged again."
        for key in counters:
            tallies.save(outlet.conn, key, 1, outlet.now)
        text = f"I found no answer to this in **{escape(name)}**. Can you help?"
        outlet.post(PostKind.NOTICE, Content(text, notify=experts[:MOST_PEOPLE]))
        return "The experts are tagged in this thread. Do not mention them again."

    description = f"Tag the people who know {name} in this thread, when {search_name} has no answer."
    return replace(tag, description=description)


def _experts_on_platform(settings: KnowledgeSettings, directory: Directory, platform: str) -> tuple[str, ...]:
    identities = (identity for person in directory.named(settings.experts) for identity in directory.identities(person))
    return tuple(dict.fromkeys(identity for identity in identities if identity.startswith(f"{platform}:")))


def _counter_keys(name: str, session: Session) -> list[str]:
    """Return the keys under which a tag is remembered.

    There is one for the thread, which outlasts its sessions, and one for the session's family, because a webhook's
    session may have no thread yet.
    """
    thread_key = f"experts {name} {session.account} {session.place} {session.root}"
    family_key = f"experts {name} {session.family}"
    return [family_key] if session.heading else [family_key, thread_key]
