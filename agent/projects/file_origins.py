"""Works out the origin of each file in a scratch folder, which everyone in a thread shares.

An attachment has the origin of its message. Any other file has the origin of the calls that were running when the file
was last changed.
"""

import stat
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import Connection

from agent.projects.attachments import Attachments
from agent.projects.folder import Folder, Missing
from storage import calls, messages
from storage.records import Origin, combined

CLOCK_TICK = 0.01
"""The kernel's clock for files can be this far behind."""


@dataclass(frozen=True)
class FileOrigins:
    attached: Mapping[str, Origin]
    """By the attachment's path."""
    writes: Sequence[tuple[float, float, Origin]]
    """The start, the end and the origin of each restricted call that could change files."""

    @classmethod
    def load(cls, conn: Connection, attachments: Attachments) -> "FileOrigins":
        placed = attachments.messages_by_path()
        origins = {each.id: each.origin for each in messages.get(conn, list(placed.values()))} if placed else {}
        attached = {path: origins[key] for path, key in placed.items() if origins.get(key)}
        return cls(attached, calls.restricted_writes(conn, attachments.family))

    def by_path(self, folder: Folder) -> dict[str, Origin]:
        """Only the files that have an origin. It walks the folder, and so blocks."""
        found = dict(self.attached)
        with suppress(Missing):
            for entry in folder.walk(".") if self.writes else ():
                during = [origin for start, end, origin in self.writes if start - CLOCK_TICK <= entry.changed_at <= end]
                if during and stat.S_ISREG(entry.mode):
                    found[entry.path] = combined(found.get(entry.path, ()), *during)
        return found
