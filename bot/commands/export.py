"""The `!export` command, which sends the thread's session as a file."""

import math
from contextlib import suppress
from functools import partial

from bot.bridge.visit import Visit
from bot.commands.session import NO_SESSION
from bot.exports.exporting import Format, NothingToExport, exported
from bot.workspace.readers import Readers
from channels.contract import ChannelError
from storage.records import File, Person, Session, Turn

TAKES = "|".join(Format)


def export(visit: Visit, argument: str) -> None:
    if not visit.binding:
        visit.say(NO_SESSION)
        return
    session = visit.session
    directory = visit.services.directory

    since = visit.awaited(partial(_readable_since, visit.services.readers, visit.person, session))

    def is_own(turn: Turn) -> bool:
        return directory.key(turn.requester) == directory.key(visit.person)

    def may_see(turn: Turn) -> bool:
        """A DM can gain members. They may not read what came before, even if they are admins."""
        if not (session.personal or session.private_to):
            return turn.started_at >= since or is_own(turn)
        return is_own(turn) or (turn.requester.automatic and session.direct_with == visit.person.id)

    try:
        file = exported(
            visit.conn,
            session,
            Format(argument.casefold() or Format.MARKDOWN),
            may_see,
            may_trace=lambda turn: may_see(turn) and visit.is_or_outranks(turn.requester),
            may_read=visit.may_see,
        )
    except NothingToExport as error:
        visit.tell(str(error))
        return
    visit.hand_file(File(file.name, file.media_type, len(file.data), visit.services.blobs.put(file.data)))
    goes_by_dm = visit.channel.allowance.whispers and not visit.direct_with
    notes = ("I am sending you the file in a DM.", *file.notes) if goes_by_dm else file.notes
    if notes:
        visit.whisper(" ".join(notes))


async def _readable_since(readers: Readers, person: Person, session: Session) -> float:
    """Return the time from which a person may read the session's place.

    A room may hide its past from people who join later. If that cannot be found out, all of the past is hidden.
    """
    if session.personal or not (place := readers.places.at(session.account, session.place)):
        return 0
    with suppress(ChannelError):
        if (since := await readers.since(person, place)) is not None:
            return since
    return math.inf
