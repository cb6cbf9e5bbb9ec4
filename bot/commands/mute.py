"""`!mute` and `!pause`, which keep the bot quiet in one thread, or everywhere."""

from dataclasses import replace

from agent.dispatch.base import WakeupTopic
from bot.inbound.actions import limits
from bot.runtime.message_context import MessageContext
from bot.runtime.run_support import RUNS_WAKEUP_KEY
from storage.queries import audit, pauses, prompts, sessions
from storage.records import AuditEvent

_SWITCH_VALUES = {"": True, "on": True, "off": False}


def mute(ctx: MessageContext, argument: str) -> None:
    """Mute or unmute the thread. Either also shows that the sender is no bot, and so ends the loop guard's hold."""
    muted = _SWITCH_VALUES.get(argument.lower())
    if muted is None:
        ctx.reply("Write `!mute`, or `!mute off`.")
        return
    limits.reset_bot_loop(ctx)
    if ctx.is_top_level and not ctx.binding:
        ctx.reply("Send that in the thread where I should be quiet." if muted else "I am listening.")
        return
    binding = ctx.binding or ctx.sessions.start_new()
    ctx.sessions.bind(binding.session_id, replace(binding, muted=muted))
    ctx.reply("I will take no more requests in this thread until `!mute off`." if muted else "I am listening again.")


def pause(ctx: MessageContext, argument: str) -> None:
    """Pause or resume all of the bot's work, on every account. Only an admin may."""
    if not ctx.is_admin:
        ctx.reply("Only an admin can pause me. `!mute` keeps me quiet in one thread.", visibility="prefer_private")
        return
    paused = _SWITCH_VALUES.get(argument.lower())
    if paused is None:
        ctx.reply("Write `!pause`, or `!pause off`.")
        return
    action = "bot paused" if paused else "bot resumed"
    audit.add(ctx.conn, AuditEvent(ctx.now, action, ctx.person, ctx.thread.account, ctx.thread.place))
    if paused:
        pauses.pause(ctx.conn, ctx.person)
        ctx.reply("I am paused everywhere. What is running ends its step, and all else waits for `!pause off`.")
    else:
        _resume(ctx)
        ctx.reply("I am back, and taking up what was waiting.")


def _resume(ctx: MessageContext) -> None:
    if pauses.paused_by(ctx.conn):
        # Whatever made an admin pause the bot may have changed what people would approve.
        prompts.withdraw_unused_approvals(ctx.conn, "Withdrawn: the bot was paused.")
        prompts.revoke_all_grants(ctx.conn)
    pauses.resume(ctx.conn)
    for session in sessions.unfinished(ctx.conn):
        # A slash command's session starts only once it has somewhere to answer.
        can_answer = session.root or session.private_to or session.heading or not session.place
        if can_answer or sessions.get_binding(ctx.conn, session.thread):
            ctx.dispatcher.wake(ctx.conn, session)
    ctx.dispatcher.signal(ctx.conn, WakeupTopic.DUE, RUNS_WAKEUP_KEY)
