"""The `!export` command, which sends the thread's session as a file."""

import math
from contextlib import suppress
from functools import partial

from bot.bridge.visit import Visit
from bot.commands.session import NO_SESSION
from bot.features.exports.export import ExportFormat, NothingToExportError, export_session
from bot.runtime.places.read_checker import PlaceReadChecker
from channels.base import ChannelError
from storage.records import Person, Session, StoredFile, Turn

TAKES = "|".join(ExportFormat)


def export(visit: Visit, argument: str) -> None:
    if not visit.binding:
        visit.say(NO_SESSION)
        return
    session = visit.session
    directory = visit.services.directory

    since = visit.awaited(partial(_readable_since, visit.services.readers, visit.person, session))

    def is_own(turn: Turn) -> bool:
        return directory.person_key(turn.requester) == directory.person_key(visit.person)

    def may_see(turn: Turn) -> bool:
        """A DM can gain members. They may not read what came before, even if they are admins."""
        if not (session.personal or session.private_to):
            return turn.started_at >= since or is_own(turn)
        return is_own(turn) or (turn.requester.automatic and session.direct_with == visit.person.id)

    try:
        file = export_session(
            visit.conn,
            session,
            ExportFormat(argument.casefold() or ExportFormat.MARKDOWN),
            may_see,
            may_trace=lambda turn: may_see(turn) and visit.is_or_outranks(turn.requester),
            may_read=visit.may_see,
        )
    except NothingToExportError as error:
        visit.tell(str(error))
        return
    visit.hand_file(StoredFile(file.name, file.media_type, len(file.data), visit.services.blobs.put(file.data)))
    goes_by_dm = visit.channel.allowance.whispers and not visit.direct_with
    notes = ("I am sending you the file in a DM.", *file.notes) if goes_by_dm else file.notes
    if notes:
        visit.whisper(" ".join(notes))


async def _readable_since(readers: PlaceReadChecker, person: Person, session: Session) -> float:
    """Return the time from which a person may read the session's place.

    A room may hide its past from people who join later. If that cannot be found out, all of the past is hidden.
    """
    if session.personal or not (place := readers.places.at(session.account, session.place)):
        return 0
    with suppress(ChannelError):
        if (since := await readers.readable_since(person, place)) is not None:
            return since
    return math.inf
