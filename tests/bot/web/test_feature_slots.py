"""What a feature can add to the HTTP server, and what becomes of that at a reload."""

import aiohttp
import pytest
from aiohttp import web

from bot.app.http_server import serve_http
from bot.config.http_settings import HttpSettings
from bot.web.api.operations import ApiContext, ApiOperation
from bot.web.api.schemas import ApiModel
from bot.web.console.layout import MenuEntry, PageSection
from bot.web.console.pages import ConsolePage
from tests.support.api_client import OPERATOR_TOKEN


class Greeting(ApiModel):
    text: str


@pytest.fixture
def greet_from(tmp_path):
    """Fills each slot of the app's current registry with something that shows `text`."""
    (tmp_path / "greeting.html").write_text(
        '{% extends "base.html" %}{% set section = "Greeting" %}{% block content %}Page: {{ text }}{% endblock %}'
    )
    (tmp_path / "greeting_section.html").write_text("Section: {{ part.data() }}")

    def greet_from(app, text):
        async def route(_):
            return web.Response(text=f"Route: {text}")

        async def get_greeting(ctx: ApiContext) -> Greeting:
            """A greeting."""
            return Greeting(text=f"Operation: {text}")

        async def page(request):
            return await request.render("greeting", text=text)

        registry = app.runtime.registry.web
        registry.add_templates(tmp_path)
        registry.add_routes(lambda _: [web.get("/plain", route)])
        registry.add_api_operations([ApiOperation("GET", "/greeting", get_greeting)])
        registry.add_page(ConsolePage(path="/greeting", handler=page, menu=MenuEntry("Greeting", 15)))
        registry.add_section(PageSection(slot="health.status", template="greeting_section.html", data=lambda: text))

    return greet_from


async def test_each_slot_is_served_from_the_current_registry(start, configured, greet_from):
    app = await start()
    greet_from(app, "hello")
    headers = {"Authorization": f"Bearer {OPERATOR_TOKEN}"}
    async with (
        serve_http(app, HttpSettings(port=0, api_token=OPERATOR_TOKEN)) as port,
        aiohttp.ClientSession(f"http://127.0.0.1:{port}", headers=headers) as http,
    ):

        async def get(path):
            return await (await http.get(path)).text()

        async def assert_all_show(text):
            assert await get("/plain") == f"Route: {text}"
            assert f"Operation: {text}" in await get("/api/v1/greeting")
            assert f"Page: {text}" in await get("/greeting")
            assert f"Section: {text}" in await get("/health")

        await assert_all_show("hello")
        assert "get_greeting" in await get("/api/v1/openapi.json")
        menu = await get("/usage")
        assert menu.index(">Chat<") < menu.index(">Greeting<") < menu.index(">Sessions<")

        await app.reload(configured())
        greet_from(app, "again")
        await assert_all_show("again")

        await app.reload(configured())
        assert {(await http.get(path)).status for path in ("/plain", "/api/v1/greeting", "/greeting")} == {404}
        assert "Section:" not in await get("/health")
