"""A person on Matrix whose client shares no code with the bot: matrix-js-sdk with its Rust crypto, run by Node."""

import asyncio
import base64
import json
import subprocess
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tests.support.real.npm import installed
from tests.support.real.programs import require
from tests.support.waiting import until

SOURCE = Path(__file__).with_suffix("")
LONGEST_REPLY = 100_000_000  # A downloaded file comes as one line.


class JsError(Exception):
    pass


@dataclass(frozen=True)
class JsEvent:
    id: str
    sender: str
    type: str
    content: dict
    relation: dict
    encrypted: bool
    failure: str | None
    """Why it can't be decrypted, as the SDK's `DecryptionFailureCode`."""
    shield: str | None
    """The warning that Element would put beside it, as the SDK's `EventShieldReason`."""


class JsClient:
    def __init__(self, process, account, bot_id, log):
        self.account, self.id, self.bot_id = account, account.user_id, bot_id
        self._process, self._log = process, log
        self._asking = asyncio.Lock()

    async def ask(self, command, **parameters):
        """Run one of the commands in client.mjs."""
        async with self._asking, asyncio.timeout(120):
            self._process.stdin.write(f"{json.dumps({'command': command} | parameters)}\n".encode())
            line = await self._process.stdout.readline()
        assert line, self._log.read_text()[-5000:]
        reply = json.loads(line)
        if "error" in reply:
            raise JsError(reply["error"])
        return reply["result"]

    async def set_up_recovery(self):
        """Put the identity into new secret storage. Returns the recovery key, as Element shows it."""
        return await self.ask("set_up_recovery")

    async def devices(self, user_id):
        """Each device that this client knows of, and whether its owner has signed it."""
        return await self.ask("devices", user_id=user_id)

    async def open_room(self, *people, direct=False, with_bot=True):
        """An encrypted room with the bot and these other `JsClient`s in it."""
        invited = [self.bot_id] * with_bot + [person.id for person in people]
        room = await self.ask("create_room", invite=invited, direct=direct)
        for person in people:
            await person.ask("join", room=room)

        async def all_see_all():
            return all([len(await person.ask("members", room=room)) > len(invited) for person in (self, *people)])

        await until(all_see_all)
        return room

    async def send(self, room, content, thread=None, kind="m.room.message"):
        relation = {"m.relates_to": {"rel_type": "m.thread", "event_id": thread}} if thread else {}
        return await self.ask("send", room=room, type=kind, content=content | relation)

    async def say(self, room, text, thread=None, **extra):
        return await self.send(room, {"msgtype": "m.text", "body": text, "m.mentions": {}} | extra, thread)

    async def mention(self, room, text, thread=None):
        return await self.say(room, f"Hand: {text}", thread, **{"m.mentions": {"user_ids": [self.bot_id]}})

    async def send_file(self, room, name, data, thread=None, mimetype="application/octet-stream", **extra):
        """`extra` overrides fields of the content, such as `msgtype`, `m.mentions`, or `body` for a caption."""
        file = await self.ask("upload", data=base64.b64encode(data).decode())
        info = {"mimetype": mimetype, "size": len(data)}
        content = {"msgtype": "m.file", "body": name, "filename": name, "file": file, "info": info, "m.mentions": {}}
        return await self.send(room, content | extra, thread)

    async def download(self, content):
        """The decrypted attachment of a message."""
        return base64.b64decode(await self.ask("download", file=content["file"]))

    async def events(self, room, sender=None):
        """The bot's events, or this sender's, each edit on its own and without state."""
        events = [JsEvent(**event) for event in await self.ask("events", room=room)]
        return [event for event in events if event.sender == (sender or self.bot_id)]

    async def posts(self, room, thread=..., sender=None):
        """The content of each readable message after its edits."""
        shown = {}
        for event in await self.events(room, sender):
            kind, target = event.relation.get("rel_type"), event.relation.get("event_id")
            if event.failure or event.type != "m.room.message" or not event.content:
                continue
            if kind != "m.replace" and thread in (..., target if kind == "m.thread" else None):
                shown[event.id] = event.content
            elif kind == "m.replace" and target in shown:
                shown[target] = event.content["m.new_content"]
        return list(shown.values())

    async def sees(self, room, text, thread=..., sender=None):
        """Wait for a message that contains this text, and return its content."""

        async def found():
            return next((post for post in await self.posts(room, thread, sender) if text in post["body"]), None)

        return await until(found)


@asynccontextmanager
async def js_client(server, account, bot_id, folder, *, signed_only=True, cross_sign=True):
    """Online as the account's device. No other client may have used that device.

    With `signed_only` it neither gives keys to an unsigned device nor reads what one sends.
    With `cross_sign` it gives the account its first identity.
    """
    node = require("node", "nodejs", package="nodejs")
    program, log = await asyncio.to_thread(installed, SOURCE) / "client.mjs", folder / f"js-{account.device_id}.log"
    with log.open("w") as errors:
        process = await asyncio.create_subprocess_exec(
            node, program, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, limit=LONGEST_REPLY
        )
    try:
        client = JsClient(process, account, bot_id, log)
        login = {"user_id": account.user_id, "device_id": account.device_id, "token": account.token}
        await client.ask("start", url=server.url, signed_only=signed_only, **login)
        if cross_sign:
            await client.ask("cross_sign")
        yield client
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
