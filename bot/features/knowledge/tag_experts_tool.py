"""The tool `tag_NAME_experts`, which mentions a folder's experts when its documents have no answer."""

from dataclasses import replace

from agent.permissions.approvals.notifier import MAX_NOTIFIED_PEOPLE
from agent.permissions.directory import UserDirectory
from agent.tools.base import Tool, ToolError, TransactionContext
from agent.tools.decorator import tool
from agent.util.formatting import escape_markdown
from bot.features.knowledge.settings import KnowledgeSettings
from storage.queries import counters
from storage.records import PostContent, PostKind, Session

TAG_AGAIN_SECONDS = 86400
"""The experts are tagged at most once in this time in one thread."""


def tag_experts_tool(name: str, settings: KnowledgeSettings, directory: UserDirectory) -> Tool:
    """Return the tool for the folder of this name, which must have experts."""
    search_name, tool_name = settings.tool_names(name)

    # The tool counts as a read, so that it needs no approval: the config chooses the people, and the text is fixed.
    @tool(read_only=True, name=tool_name, serves=settings.serves)
    def tag(context: TransactionContext) -> str:
        writer = context.writer
        session = writer.session
        if session.private_to or session.direct_with or f"{session.platform}:dm" in session.places:
            raise ToolError("Nobody was tagged, since nobody else can see this. Suggest asking in a shared channel.")
        experts = _experts_on_platform(settings, directory, session.platform)
        if not (experts and session.place and session.platform in ("slack", "matrix")):
            raise ToolError("Nobody was tagged, since none of the experts can be mentioned here.")
        last_tags = {key: counters.lock(writer.conn, key) for key in _counter_keys(name, session)}
        if any(count and writer.now - tagged_at < TAG_AGAIN_SECONDS for count, tagged_at in last_tags.values()):
            return "The experts were tagged in this thread already, and are not tagged again."
        for key in last_tags:
            counters.save(writer.conn, key, 1, writer.now)
        text = f"I found no answer to this in **{escape_markdown(name)}**. Can you help?"
        writer.post(PostKind.NOTICE, PostContent(text, notify=experts[:MAX_NOTIFIED_PEOPLE]))
        return "The experts are tagged in this thread. Do not mention them again."

    description = f"Tag the people who know {name} in this thread, when {search_name} has no answer."
    return replace(tag, description=description)


def _experts_on_platform(settings: KnowledgeSettings, directory: UserDirectory, platform: str) -> tuple[str, ...]:
    experts = directory.listed_people(settings.experts)
    identities = (identity for expert in experts for identity in directory.identities(expert))
    return tuple(dict.fromkeys(identity for identity in identities if identity.startswith(f"{platform}:")))


def _counter_keys(name: str, session: Session) -> list[str]:
    """Return the keys under which a tag is remembered.

    There is one for the thread, which outlasts its sessions, and one for the session's family, because a webhook's
    session may have no thread yet.
    """
    thread_key = f"experts {name} {session.account} {session.place} {session.root}"
    family_key = f"experts {name} {session.family}"
    return [family_key] if session.heading else [family_key, thread_key]
