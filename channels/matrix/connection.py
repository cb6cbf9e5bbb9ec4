"""Logs in to Matrix, and builds the parts that share that login."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import structlog

from channels.base import Inbox
from channels.matrix.api import MatrixApi
from channels.matrix.cross_signing import cross_sign
from channels.matrix.device import MatrixDevice
from channels.matrix.direct_rooms import DirectRooms
from channels.matrix.discovery import OpenHttp, open_api
from channels.matrix.event_reader import RoomEventReader
from channels.matrix.login import MatrixLogin
from channels.matrix.lookup import MatrixLookup
from channels.matrix.sender import MatrixSender
from channels.matrix.settings import MatrixSettings
from channels.matrix.sync import MatrixSyncer
from channels.matrix.typing_indicator import TypingIndicator
from channels.matrix.upgrades import RoomUpgrades

log = structlog.get_logger()


@dataclass(frozen=True, kw_only=True)
class MatrixConnection:
    """The parts of the Matrix channel that last as long as one login."""

    api: MatrixApi
    login: MatrixLogin
    device: MatrixDevice
    direct_rooms: DirectRooms
    upgrades: RoomUpgrades
    reader: RoomEventReader
    syncer: MatrixSyncer
    lookup: MatrixLookup
    sender: MatrixSender
    typing: TypingIndicator


@asynccontextmanager
async def connect(
    settings: MatrixSettings, folder: Path, inbox: Inbox, open_http: OpenHttp
) -> AsyncIterator[MatrixConnection]:
    """Log in, publish the device's keys, and load the account's DMs and room upgrades."""
    async with open_api(settings, open_http) as api:
        login = MatrixLogin(api, settings, folder)
        await login.start()
        device = await _usable_device(api, login, settings, folder)
        await device.exchange_keys()
        await cross_sign(api, settings, login.credentials, device.public_keys())
        direct_rooms = DirectRooms(api, device, settings.user_id)
        await direct_rooms.load()
        upgrades = RoomUpgrades(api, device, direct_rooms, settings.user_id)
        await upgrades.load()
        reader = RoomEventReader(
            api=api,
            device=device,
            direct_rooms=direct_rooms,
            me=settings.user_id,
            reactions_decide=settings.approvals == "reactions",
        )
        yield MatrixConnection(
            api=api,
            login=login,
            device=device,
            direct_rooms=direct_rooms,
            upgrades=upgrades,
            reader=reader,
            syncer=MatrixSyncer(reader, upgrades, inbox),
            lookup=MatrixLookup(api, device, direct_rooms, upgrades),
            sender=MatrixSender(api=api, device=device, direct_rooms=direct_rooms, upgrades=upgrades, reader=reader),
            typing=TypingIndicator(api, settings.user_id),
        )


async def _usable_device(api: MatrixApi, login: MatrixLogin, settings: MatrixSettings, folder: Path) -> MatrixDevice:
    """Return the login's device, or a new device if the key store is lost or is an older copy.

    An older copy lacks room keys that people's clients still use. Clients share those again only with a new device.
    """
    device = MatrixDevice(api, settings.user_id, login.credentials, folder)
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
    return MatrixDevice(api, settings.user_id, login.credentials, folder)
