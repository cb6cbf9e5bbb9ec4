"""Works out what a person may see in the console and through the API."""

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
    db: Database
    readers: Readers
    visibility: Visibility

    def without_places(self, person: Person) -> Sight:
        """All that needs no question to a platform."""
        places = self.readers.places
        return Sight(
            identities=places.directory.identities(person.id),
            admin=places.directory.is_admin(person),
            may_see=lambda conn, origin: self.visibility.may_see(conn, [person], origin),
            open_accounts=[ACCOUNT, *(each for each in places.channels if each not in places.archives)],
        )

    async def of(self, person: Person, *, session_id: str = "", turn_id: str = "") -> Sight:
        """For one session or turn its platform is asked now. For all sessions, an answer may be a minute old."""
        sight = self.without_places(person)
        wanted = await self.db.read(browsing.places_to_check, sight, session_id, turn_id)
        return replace(sight, places=await self.readers.readable(person, wanted, fresh=bool(session_id or turn_id)))
