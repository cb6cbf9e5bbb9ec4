"""Works out which sessions and content a person may see in the console and through the API."""

from dataclasses import dataclass, replace

from agent.permissions.visibility import ContentVisibility
from bot.config.accounts import SERVER_ACCOUNT
from bot.runtime.places.read_checker import PlaceReadChecker
from storage.engine.database import Database
from storage.records import Person
from storage.reports import visible_sessions
from storage.reports.visible_sessions import AccessScope


@dataclass(frozen=True)
class AccessScopeResolver:
    """Builds a person's `AccessScope`, asking the chat platforms which places they can read."""

    db: Database
    readers: PlaceReadChecker
    visibility: ContentVisibility

    def without_places(self, person: Person) -> AccessScope:
        """Return the part of a person's scope that is known without asking any platform."""
        places = self.readers.places
        return AccessScope(
            identities=places.directory.identities(person.id),
            admin=places.directory.is_admin(person),
            may_see=lambda conn, origin: self.visibility.may_see(conn, [person], origin),
            open_accounts=[
                SERVER_ACCOUNT,
                *(account for account in places.channels if account not in places.history_readers),
            ],
        )

    async def resolve(self, person: Person, *, session_id: str = "", turn_id: str = "") -> AccessScope:
        """Return a person's scope for one session, for one turn, or for all sessions.

        For one session or turn, its platform is asked now. For all sessions, a platform's answer may be a minute old.
        """
        scope = self.without_places(person)
        places = await self.db.read(visible_sessions.places_to_check, scope, session_id, turn_id)
        readable = await self.readers.readable_places(person, places, fresh=bool(session_id or turn_id))
        return replace(scope, places=readable)
