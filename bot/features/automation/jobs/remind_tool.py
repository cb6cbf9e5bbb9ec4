"""The tool `remind`. A reminder is a job that posts a fixed text in the thread that asked for it."""

from typing import Annotated

from pydantic import Field

from agent.tools.base import Tool, ToolError, TransactionContext
from agent.tools.decorator import tool
from agent.util.formatting import escape_markdown
from bot.features.automation.jobs.schedule_tool import (
    AfterArgument,
    AtArgument,
    CronArgument,
    ScheduleTools,
    TimezoneArgument,
)
from bot.features.automation.settings import JobSpec
from storage.records import Person, PostContent, PostKind

MAX_CHARS = 1000


def remind_tool(schedule_tools: ScheduleTools) -> Tool:
    @tool(read_only=False, attended=True, allowed_by_default=True)
    def remind(
        context: TransactionContext,
        text: Annotated[str, Field(pattern=r"\S", max_length=MAX_CHARS, description="Shown to them as it is.")],
        after: AfterArgument = "",
        at: AtArgument = "",
        cron: CronArgument = "",
        timezone: TimezoneArgument = "",
        who: Annotated[str, Field(description="Their name, if several people have written to you.")] = "",
    ) -> str:
        """Remind the person who asks, here. Give one of after, at and cron."""
        person = _person_to_remind(context, who)
        session = context.writer.session
        if context.turn.quiet and not session.parent_id:
            raise ToolError("A job can't set reminders.")
        timing = {"cron": cron, "at": at, "after": after}
        spec, first_at = schedule_tools.plan_new_job(context, person, {"post": text}, timing, timezone)
        name = schedule_tools.create_job(
            context, "reminder", spec, first_at=first_at, authors=(person,), session_id=session.family
        )
        when = _describe_time(spec, first_at)
        confirmation = escape_markdown(f"⏰ I will remind {person.name} {when}.")
        context.writer.post(PostKind.NOTICE, PostContent(f"{confirmation} `!jobs delete {name}` cancels that."))
        return f"Set for {when.removeprefix('on ')}. The thread has been told that, so answer in a few words."

    return remind


def _person_to_remind(context: TransactionContext, who: str) -> Person:
    """Return the author of this turn who has the name `who`, or the first author if no name is given."""
    name = who.removeprefix("@").lower()
    person = next((author for author in context.turn.authors if name in ("", author.name.lower())), None)
    if not person or person.automatic:
        raise ToolError("A reminder is only for someone who has asked for it in this turn.")
    return person


def _describe_time(spec: JobSpec, first_at: float) -> str:
    first = f"on {spec.format_local(first_at)} ({spec.timezone})"
    if not spec.cron:
        return first
    repetition = spec.in_words().replace("At", "at", 1).replace("Every", "every", 1)
    return f"{repetition}, first {first}"
