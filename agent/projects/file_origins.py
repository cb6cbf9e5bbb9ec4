"""Works out the origin of each file in a scratch folder, which everyone in a thread shares.

An attachment has the origin of its message. Any other file has the origin of the calls that were running when the file
was last changed.
"""

import stat
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import Connection

from agent.projects.scratch_attachments import ScratchAttachments
from agent.sandbox.confined_folder import ConfinedFolder, MissingFileError
from storage.queries import calls, messages
from storage.records import Origin, combine_origins

CLOCK_TICK_SECONDS = 0.01
"""How far the kernel's clock for file times can lag behind."""


@dataclass(frozen=True)
class FileOrigins:
    """The records from which the origins of a scratch folder's files follow."""

    attached: Mapping[str, Origin]
    """The origin of each restricted attachment, by its path."""
    writes: Sequence[tuple[float, float, Origin]]
    """The start, the end and the origin of each restricted call that could change files."""

    @classmethod
    def load(cls, conn: Connection, attachments: ScratchAttachments) -> "FileOrigins":
        message_ids = attachments.messages_by_path()
        found = messages.get(conn, list(message_ids.values())) if message_ids else []
        origins = {message.id: message.origin for message in found}
        attached = {path: origins[message_id] for path, message_id in message_ids.items() if origins.get(message_id)}
        return cls(attached, calls.restricted_writes(conn, attachments.family))

    def by_path(self, folder: ConfinedFolder) -> dict[str, Origin]:
        """Return the origin of each file that has one. This walks the folder, and so blocks."""
        found = dict(self.attached)
        if not self.writes:
            return found
        with suppress(MissingFileError):
            for entry in folder.walk("."):
                origins = self._origins_at(entry.changed_at)
                if origins and stat.S_ISREG(entry.mode):
                    found[entry.path] = combine_origins(found.get(entry.path, ()), *origins)
        return found

    def _origins_at(self, moment: float) -> list[Origin]:
        """Return the origins of the restricted calls that were running at this time."""
        return [origin for start, end, origin in self.writes if start - CLOCK_TICK_SECONDS <= moment <= end]
