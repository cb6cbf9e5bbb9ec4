"""Works out which sessions and content a person may see in the console and through the API."""

from dataclasses import dataclass, replace

from agent.permissions.visibility import Visibility
from bot.automation.errand import ACCOUNT
from bot.workspace.readers import Readers
from storage import browsing
from storage.browsing import Sight
from storage.database import Database
from storage.records import Person


@dataclass(frozen=True)
class Sights:
    """Builds a person's `AccessScope`, asking the chat platforms which places they can read."""

    db: Database
    readers: Readers
    visibility: Visibility

    def without_places(self, person: Person) -> Sight:
        """Return the part of a person's scope that is known without asking any platform."""
        places = self.readers.places
        return Sight(
            identities=places.directory.identities(person.id),
            admin=places.directory.is_admin(person),
            may_see=lambda conn, origin: self.visibility.may_see(conn, [person], origin),
            open_accounts=[ACCOUNT, *(account for account in places.channels if account not in places.archives)],
        )

    async def of(self, person: Person, *, session_id: str = "", turn_id: str = "") -> Sight:
        """Return a person's scope for one session, for one turn, or for all sessions.

        For one session or turn, its platform is asked now. For all sessions, a platform's answer may be a minute old.
        """
        scope = self.without_places(person)
        places = await self.db.read(browsing.places_to_check, scope, session_id, turn_id)
        return replace(scope, places=await self.readers.readable(person, places, fresh=bool(session_id or turn_id)))
