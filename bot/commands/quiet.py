"""Commands that keep the bot quiet: in one thread, or everywhere."""

from dataclasses import replace

from agent.dispatch.base import WakeupTopic
from bot.bridge import limits
from bot.bridge.visit import Visit
from bot.features.automation.runs.transaction import RUNS_WAKEUP_KEY
from storage.queries import audit, pauses, prompts, sessions
from storage.records import AuditEvent

_WANTED = {"": True, "on": True, "off": False}


def mute(visit: Visit, argument: str) -> None:
    if (muted := _WANTED.get(argument.lower())) is None:
        visit.say("Write `!mute`, or `!mute off`.")
        return
    limits.end_hold(visit)
    if visit.top_level and not visit.binding:
        visit.say("Send that in the thread where I should be quiet." if muted else "I am listening.")
        return
    binding = visit.binding or visit.new_session()
    visit.bind(binding.session_id, replace(binding, muted=muted))
    visit.say("I will take no more requests in this thread until `!mute off`." if muted else "I am listening again.")


def pause(visit: Visit, argument: str) -> None:
    if not visit.services.directory.is_admin(visit.person):
        visit.tell("Only an admin can pause me. `!mute` keeps me quiet in one thread.")
        return
    if (paused := _WANTED.get(argument.lower())) is None:
        visit.say("Write `!pause`, or `!pause off`.")
        return
    where = (visit.thread.account, visit.thread.place)
    audit.add(visit.conn, AuditEvent(visit.now, "bot paused" if paused else "bot resumed", visit.person, *where))
    if paused:
        pauses.pause(visit.conn, visit.person)
        visit.say("I am paused everywhere. What is running ends its step, and all else waits for `!pause off`.")
        return
    if pauses.paused_by(visit.conn):
        # Whatever made an admin pause the bot may have changed what people would approve.
        prompts.withdraw_unused_approvals(visit.conn, "Withdrawn: the bot was paused.")
        prompts.revoke_all_grants(visit.conn)
    pauses.resume(visit.conn)
    for session in sessions.unfinished(visit.conn):
        # A slash command's session begins only once it has somewhere to answer.
        somewhere = session.root or session.private_to or session.heading or not session.place
        if somewhere or sessions.get_binding(visit.conn, session.thread):
            visit.services.dispatcher.wake(visit.conn, session)
    visit.services.dispatcher.signal(visit.conn, WakeupTopic.DUE, RUNS_WAKEUP_KEY)
    visit.say("I am back, and taking up what was waiting.")
