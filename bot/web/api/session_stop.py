"""The API operation that stops a session on any channel.

It writes directly instead of through the inbox, because the session of a job or a workflow may have no thread.
"""

import time

from bot.web.api.operations import ApiContext, ApiOperation
from bot.web.api.schemas import ApiModel
from bot.web.api.sessions import require_visible_session


class Stop(ApiModel):
    """The result of stopping a session."""

    stopped: bool
    """Whether a turn, a subagent or a run was at work. It ends in a moment."""
    dropped: int
    """How many messages were waiting, and now get no answer."""


async def stop(ctx: ApiContext, session_id: str) -> Stop:
    """End a session's turn with its subagents and its runs, and drop the messages that wait."""
    session = (await require_visible_session(ctx, session_id)).session
    result = await ctx.db.write(ctx.services.stops.stop_session, session, ctx.principal.person, time.time())
    return Stop(stopped=result.was_working, dropped=result.dropped)


OPERATIONS = [ApiOperation("POST", "/sessions/{session_id}/stop", stop, 202)]
