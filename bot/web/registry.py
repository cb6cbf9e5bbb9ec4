"""Collects what features add to the HTTP server."""

from collections.abc import Callable, Iterable
from pathlib import Path

from aiohttp import web

from bot.web.api.operations import ApiOperation
from bot.web.auth import Authenticator
from bot.web.console.layout import ConsoleLayout, PageSection
from bot.web.console.pages import ConsolePage

RouteProvider = Callable[[Authenticator], Iterable[web.RouteDef]]
"""Builds plain aiohttp routes. It is called only in a process that serves HTTP, so it may import heavy libraries."""


class WebRegistry:
    """The routes, API operations and console pages that features have added for one version of the config.

    The server's paths are fixed when it starts. So a feature must add the same paths whatever its settings are,
    except for settings whose change needs a restart. Their handlers may differ after each reload.
    """

    def __init__(self) -> None:
        self.route_providers: list[RouteProvider] = []
        self.api_operations: list[ApiOperation] = []
        self.pages: list[ConsolePage] = []
        self.layout = ConsoleLayout()

    def add_routes(self, provider: RouteProvider) -> None:
        """Add routes that are neither API operations nor console pages. They must do their own authentication."""
        self.route_providers.append(provider)

    def add_api_operations(self, operations: Iterable[ApiOperation]) -> None:
        """Add operations to the JSON API, and so to its OpenAPI document."""
        self.api_operations.extend(operations)

    def add_page(self, page: ConsolePage) -> None:
        """Add a page or a form's handler to the console."""
        self.pages.append(page)

    def add_section(self, section: PageSection) -> None:
        """Add a piece of HTML to one of the console's own pages."""
        self.layout.sections.append(section)

    def add_templates(self, folder: Path) -> None:
        """Make a folder's Jinja templates available. Their file names must be unique among all features."""
        self.layout.template_folders.append(folder)
