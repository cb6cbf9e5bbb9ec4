"""One logged-in stretch of the Matrix account, and the parts that share it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import structlog

from channels.contract import Inbox
from channels.matrix.api import Api
from channels.matrix.cross_signing import cross_sign
from channels.matrix.device import Device
from channels.matrix.directs import Directs
from channels.matrix.discovery import OpenHttp, open_api
from channels.matrix.login import Login
from channels.matrix.lookup import Lookup
from channels.matrix.reader import Reader
from channels.matrix.sending import Sender
from channels.matrix.settings import MatrixSettings
from channels.matrix.signs import Signs
from channels.matrix.sync import Syncer
from channels.matrix.upgrades import Upgrades

log = structlog.get_logger()


@dataclass(frozen=True)
class Connection:
    api: Api
    login: Login
    device: Device
    directs: Directs
    upgrades: Upgrades
    reader: Reader
    syncer: Syncer
    lookup: Lookup
    sender: Sender
    signs: Signs


@asynccontextmanager
async def connect(
    settings: MatrixSettings, folder: Path, inbox: Inbox, open_http: OpenHttp
) -> AsyncIterator[Connection]:
    async with open_api(settings, open_http) as api:
        await (login := Login(api, settings, folder)).start()
        device = await _usable_device(api, login, settings, folder)
        await device.exchange_keys()
        await cross_sign(api, settings, login.credentials, device.public_keys())
        directs = Directs(api, device, settings.user_id)
        await directs.load()
        upgrades = Upgrades(api, device, directs, settings.user_id)
        await upgrades.load()
        reader = Reader(api, device, directs, settings.user_id, reactions_decide=settings.approvals == "reactions")
        yield Connection(
            api,
            login,
            device,
            directs,
            upgrades,
            reader,
            Syncer(reader, upgrades, inbox),
            Lookup(api, device, directs, upgrades),
            Sender(api, device, directs, upgrades, reader),
            Signs(api, settings.user_id),
        )


async def _usable_device(api: Api, login: Login, settings: MatrixSettings, folder: Path) -> Device:
    """The login's device, or a new device if the key store is lost or is an older copy.

    An older copy lacks room keys that people's clients still use. They share those again only with a new device.
    """
    device = Device(api, settings.user_id, login.credentials, folder)
    if await device.owns_its_id():
        if not await device.revision.is_behind():
            return device
        if not settings.password:
            log.warning(
                "the Matrix key store is an older copy; some clients' messages stay unreadable until they change keys",
                remedy="set matrix.password or a new matrix.access_token, so that the bot becomes a new device",
            )
            await device.discard_outdated_keys()
            return device
        log.info("the Matrix key store is an older copy, so the bot logs in as a new device")
    await login.replace_device()
    return Device(api, settings.user_id, login.credentials, folder)
