"""A throwaway Synapse with its stock message limit, installed into an environment of its own."""

import asyncio
import hashlib
import hmac
import json
import secrets
import subprocess
from base64 import b64encode
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from tests.support.real.installer import environment
from tests.support.waiting import free_port, until

PINS = Path(__file__).with_name("synapse-constraints.txt")
SECRET = "registration-secret-for-tests"
WARNINGS_ONLY = {
    "version": 1,
    "handlers": {"stderr": {"class": "logging.StreamHandler"}},
    "root": {"level": "WARNING", "handlers": ["stderr"]},
}


@dataclass
class Account:
    user_id: str
    password: str
    token: str
    device_id: str


@dataclass
class Synapse:
    url: str
    http: aiohttp.ClientSession

    async def call(self, account, method, path, body=None):
        headers = {"Authorization": f"Bearer {account.token}"} if account else {}
        path = path if path.startswith("/") else f"/_matrix/client/v3/{path}"
        async with self.http.request(method, self.url + path, json=body, headers=headers) as response:
            assert response.ok, await response.text()
            return await response.json()

    async def register(self, name, admin=False):
        path, login, password = (
            "/_synapse/admin/v1/register",
            f"{name.lower()}-{secrets.token_hex(3)}",
            secrets.token_hex(),
        )
        nonce = (await self.call(None, "GET", path))["nonce"]
        signed = "\0".join([nonce, login, password, "admin" if admin else "notadmin"])
        mac = hmac.new(SECRET.encode(), signed.encode(), hashlib.sha1).hexdigest()
        wanted = {"nonce": nonce, "username": login, "password": password, "admin": admin, "displayname": name}
        made = await self.call(None, "POST", path, wanted | {"mac": mac})
        return Account(made["user_id"], password, made["access_token"], made["device_id"])

    async def lift_limit(self, account):
        path = f"/_synapse/admin/v1/users/{account.user_id}/override_ratelimit"
        await self.call(
            await self.register("admin", admin=True), "POST", path, {"messages_per_second": 0, "burst_count": 0}
        )


@asynccontextmanager
async def synapse(folder, **settings):
    programs, port = await asyncio.to_thread(environment, "synapse", PINS, "matrix-synapse"), free_port()
    many = {"per_second": 100, "burst_count": 100}
    config = {
        "server_name": "localhost",
        "report_stats": False,
        "signing_key_path": str(folder / "signing.key"),
        "log_config": str(folder / "logging.yaml"),
        "media_store_path": str(folder / "media"),
        "database": {"name": "sqlite3", "args": {"database": ":memory:"}},
        "listeners": [
            {"port": port, "bind_addresses": ["127.0.0.1"], "type": "http", "resources": [{"names": ["client"]}]}
        ],
        "trusted_key_servers": [],
        "federation_domain_whitelist": [],
        "send_federation": False,
        "registration_shared_secret": SECRET,
        "macaroon_secret_key": "macaroon-secret-for-tests",
        "bcrypt_rounds": 4,
        "rc_login": {"address": many},  # Every test's bot logs in from one address.
    } | settings
    (folder / "homeserver.yaml").write_text(json.dumps(config))
    (folder / "logging.yaml").write_text(json.dumps(WARNINGS_ONLY))
    (folder / "signing.key").write_text(f"ed25519 a_test {b64encode(secrets.token_bytes(32)).decode().rstrip('=')}\n")
    command = [programs / "python", "-m", "synapse.app.homeserver", "-c", folder / "homeserver.yaml"]
    with (folder / "log").open("w") as log, subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as process:
        try:
            async with aiohttp.ClientSession() as http:
                server = Synapse(f"http://127.0.0.1:{port}", http)

                async def is_up():
                    assert process.poll() is None, (folder / "log").read_text()
                    with suppress(aiohttp.ClientError):
                        return await server.call(None, "GET", "/_matrix/client/versions")

                await until(is_up, 120)
                yield server
        finally:
            process.kill()
