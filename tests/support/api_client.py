"""A client of the JSON API for each test person, and the rule and the tool call that many API tests use."""

import json
import re
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass

import aiohttp

from bot.app.http_server import serve_http
from bot.config.http_settings import HttpSettings
from storage.queries import logins
from storage.records import Person
from tests.support.fakes.model import Use

OPERATOR_TOKEN = "the-operators-token"
ACCESS = {"admins": ["slack:UBOSS"]}
ASK_RULE = {"tools": ["current_time"], "action": "ask"}
TIME_CALL = Use("current_time", timezone="Asia/Tokyo")


@dataclass
class ApiClient:
    http: aiohttp.ClientSession
    url: str
    token: str

    def request(self, method, path, headers=(), **options):
        headers = {"Authorization": f"Bearer {self.token}"} | dict(headers)
        return self.http.request(method, self.url + path, headers=headers, **options)

    async def call(self, method, path, expect=None, **options):
        async with self.request(method, path, **options) as response:
            assert response.status == expect if expect else response.ok, await response.text()
            return await response.json()

    async def get(self, path, expect=None, **query):
        return await self.call("GET", path, expect, params=query)

    async def post(self, path, expect=None, **body):
        return await self.call("POST", path, expect, json=body)

    async def items(self, path, **query):
        page = await self.get(path, **query)
        return page["items"] + (await self.items(path, **query | {"cursor": page["next"]}) if page["next"] else [])

    async def ask(self, text):
        """Gives the paths of a new session and of its turn."""
        session = f"/sessions/{(await self.post('/sessions'))['id']}"
        return session, f"/turns/{(await self.post(f'{session}/messages', text=text))['turn_id']}"

    async def events(self, turn, after="", upto="end"):
        found = []
        async with self.request("GET", f"{turn}/events", {"Last-Event-ID": after}) as response:
            while not found or found[-1][1] != upto:
                frame = (await response.content.readuntil(b"\n\n")).decode()
                event_id, name, data = re.fullmatch(r"id: (.+)\nevent: (.+)\ndata: (.+)\n\n", frame).groups()
                found.append((event_id, name, json.loads(data)))
        return found


@asynccontextmanager
async def api_clients(app):
    async with serve_http(app, HttpSettings(port=0, api_token=OPERATOR_TOKEN)) as port, aiohttp.ClientSession() as http:
        tokens = {"operator": OPERATOR_TOKEN}
        for name in ("Ana", "Ben", "Boss"):
            person = Person(f"slack:U{name.upper()}", name)
            tokens[name.lower()] = await app.db.write(logins.new_token, person, "", time.time(), 600)
        made = {name: ApiClient(http, f"http://127.0.0.1:{port}/api/v1", token) for name, token in tokens.items()}
        yield type("Team", (), made | {"app": app})
