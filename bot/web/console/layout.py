"""The parts of the console's HTML that features can add to: the menu, and sections of the console's own pages."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

TEMPLATE_FOLDER = Path(__file__).with_name("templates")
STATIC_FOLDER = Path(__file__).with_name("static")

SectionSlot = Literal[
    "health.connection_details",  # In each row of the table of connections, with the row's `name` and `problem`.
    "health.connections",  # Under that table.
    "health.status",  # At the end of the part of the health page that refreshes itself.
    "health.forms",  # At the end of the health page.
    "session.actions",  # Under the heading of a transcript that the person may read, with its `session`.
]


@dataclass(frozen=True)
class MenuEntry:
    """The link to a page in the console's menu. Entries are sorted by `position`."""

    title: str
    position: int


@dataclass(frozen=True, kw_only=True)
class PageSection:
    """A template that a feature has included at a fixed spot of one of the console's own pages."""

    slot: SectionSlot
    template: str
    data: Callable[[], object] = lambda: None
    """Returns what the section shows. Its template calls this as `part.data()`."""


@dataclass
class ConsoleLayout:
    """The sections that features have added, and the folders in which templates are looked up."""

    sections: list[PageSection] = field(default_factory=list)
    template_folders: list[Path] = field(default_factory=lambda: [TEMPLATE_FOLDER])

    def sections_in(self, slot: SectionSlot) -> list[PageSection]:
        return [section for section in self.sections if section.slot == slot]
