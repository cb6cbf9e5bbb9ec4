"""Renders the console's pages."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bot.web.console.layout import ConsoleLayout
from bot.web.console.place_titles import PlaceTitleCache


@dataclass(frozen=True)
class MenuLink:
    """One link of the console's menu, as base.html shows it."""

    title: str
    path: str
    """Relative to the console's root."""
    admin: bool


@dataclass(frozen=True)
class PageRenderer:
    """Renders a template with the values that all pages share: the menu, features' sections and place titles."""

    layout: ConsoleLayout
    menu: Sequence[MenuLink]
    titles: PlaceTitleCache

    async def render(self, template: str, values: Mapping[str, Any]) -> str:
        # Jinja is imported only when the first page is shown.
        from bot.web.console.jinja import environment_for

        shared = {"menu": self.menu, "sections_in": self.layout.sections_in, "titles": await self.titles.get()}
        environment = environment_for(tuple(self.layout.template_folders))
        return await asyncio.to_thread(environment.get_template(template).render, {**values, **shared})
