"""Gives the account an identity and signs the bot's device with it, which nio can't do.

Clients show a warning beside an unsigned device's messages, or share no keys with it at all.
"""

import base64
import json
from pathlib import Path

import structlog
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import BaseModel

from channels.base import Refused
from channels.matrix import secret_storage
from channels.matrix.api import ConfirmationRequiredError, Json, MatrixApi
from channels.matrix.credentials import MatrixCredentials, renew_seeds
from channels.matrix.discovery import OpenHttp, open_api
from channels.matrix.login import MatrixLogin, password_auth
from channels.matrix.settings import MatrixSettings

log = structlog.get_logger()

_REMEDIES = (
    "set matrix.recovery_key to the account's recovery key, "
    "or replace the identity with `threadhand matrix reset-identity`"
)
_BROWSER_STAGES = ("m.oauth", "org.matrix.cross_signing_reset")


class _NoSigner(Refused):
    """The identity is another client's, and its key is out of reach."""


class _Key:
    def __init__(self, user_id: str, seed: bytes) -> None:
        self._user_id = user_id
        self._private = Ed25519PrivateKey.from_private_bytes(seed)
        self.public = _base64(self._private.public_key().public_bytes_raw())
        self.id = f"ed25519:{self.public}"

    def described(self, usage: str) -> Json:
        return {"user_id": self._user_id, "usage": [usage], "keys": {self.id: self.public}}

    def signed(self, value: Json) -> Json:
        bare = {name: field for name, field in value.items() if name not in ("signatures", "unsigned")}
        canonical = json.dumps(bare, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()
        return bare | {"signatures": {self._user_id: {self.id: _base64(self._private.sign(canonical))}}}


class _OwnIdentity:
    def __init__(self, user_id: str, credentials: MatrixCredentials) -> None:
        self.master = _Key(user_id, bytes.fromhex(credentials.master_seed))
        self.signer = _Key(user_id, bytes.fromhex(credentials.self_signing_seed))

    def described(self) -> Json:
        return {
            "master_key": self.master.described("master"),
            "self_signing_key": self.master.signed(self.signer.described("self_signing")),
        }


class _Published(BaseModel):
    """The account's public keys, as the homeserver shows them to everyone."""

    master_ids: set[str]
    signer_ids: set[str]
    devices: dict[str, Json]


class _Flow(BaseModel):
    stages: list[str]


class _Challenge(BaseModel):
    """How the homeserver wants a request to be confirmed."""

    flows: list[_Flow] = []
    params: dict[str, Json] = {}
    session: str | None = None


async def cross_sign(
    api: MatrixApi, settings: MatrixSettings, credentials: MatrixCredentials, device_keys: dict[str, str]
) -> None:
    """Never replaces an identity that something else made. The bot works without one, so a refusal is only logged."""
    user_id, own = settings.user_id, _OwnIdentity(settings.user_id, credentials)
    try:
        published = await _published(api, user_id)
        device = published.devices.get(credentials.device_id, {})
        # Else the homeserver could have the identity vouch for keys of its own.
        if device.get("keys") != device_keys:
            raise Refused("the homeserver shows keys for this device that are not the bot's")

        if not published.master_ids:
            await api.call("POST", "keys", "device_signing", "upload", json=own.described())
            if settings.recovery_key:
                log.warning("matrix.recovery_key is not used: the account had no identity, so the bot made its own")
            signer = own.signer
        elif published.signer_ids & device.get("signatures", {}).get(user_id, {}).keys():
            return
        elif own.signer.id in published.signer_ids:
            signer = own.signer
        else:
            signer = await _recovered_signer(api, settings, published)

        signatures = {user_id: {credentials.device_id: signer.signed(device)}}
        if failures := (await api.call("POST", "keys", "signatures", "upload", json=signatures)).get("failures"):
            raise Refused(str(failures))
        log.info("cross-signed the Matrix device", device=credentials.device_id)
    except Refused as refusal:
        advice = {"remedy": _REMEDIES} if isinstance(refusal, _NoSigner) else {}
        log.warning("the Matrix device is not cross-signed", cause=str(refusal), **advice)


async def reset_identity(settings: MatrixSettings, folder: Path, open_http: OpenHttp) -> bool:
    """Publish a new identity, with which the next start signs the device. False if it is the bot's own already."""
    async with open_api(settings, open_http) as api:
        await (login := MatrixLogin(api, settings, folder)).start()
        api.renew = None  # A renewal would save the old seeds over the new seeds.
        own = _OwnIdentity(settings.user_id, login.credentials)
        if own.master.id in (await _published(api, settings.user_id)).master_ids:
            return False
        # New keys, because the saved ones may be those of an identity that someone had reason to replace.
        keys = _OwnIdentity(settings.user_id, renew_seeds(folder)).described()
        try:
            await api.call("POST", "keys", "device_signing", "upload", json=keys)
        except ConfirmationRequiredError as asked:
            auth = _answer(_Challenge.model_validate(asked.challenge), settings)
            try:
                await api.call("POST", "keys", "device_signing", "upload", json=keys | {"auth": auth})
            except Refused as refusal:
                raise Refused(f"the homeserver did not accept matrix.password ({refusal})") from None
        return True


async def _published(api: MatrixApi, user_id: str) -> _Published:
    known = await api.call("POST", "keys", "query", json={"device_keys": {user_id: []}})
    masters, signers, devices = (
        known.get(kind, {}).get(user_id, {}) for kind in ("master_keys", "self_signing_keys", "device_keys")
    )
    return _Published(master_ids=set(masters.get("keys", ())), signer_ids=set(signers.get("keys", ())), devices=devices)


async def _recovered_signer(api: MatrixApi, settings: MatrixSettings, published: _Published) -> _Key:
    """The other client's self-signing key, which is used once and never saved."""
    if not settings.recovery_key:
        raise _NoSigner("the account has an identity from another client, or from a data_dir that was lost")
    recovery_key = settings.recovery_key.get_secret_value()
    try:
        seed = await secret_storage.read_key(api, settings.user_id, "m.cross_signing.self_signing", recovery_key)
    except Refused as refusal:
        raise _NoSigner(str(refusal)) from None
    signer = _Key(settings.user_id, seed)
    if signer.id not in published.signer_ids:
        raise _NoSigner("the account's secret storage holds an identity that has since been replaced")
    return signer


def _answer(challenge: _Challenge, settings: MatrixSettings) -> Json:
    flows = [flow.stages for flow in challenge.flows]
    if ["m.login.password"] in flows:
        if not settings.password:
            raise Refused("the homeserver asks for the account's password: set matrix.password, and run this again")
        session = {"session": challenge.session} if challenge.session else {}
        return password_auth(settings.user_id, settings.password) | session
    for stage in _BROWSER_STAGES:
        if url := challenge.params.get(stage, {}).get("url"):
            raise Refused(
                f"the homeserver wants approval in a browser: open {url} as {settings.user_id}, "
                "allow the reset, and run this again"
            )
    asked = " or ".join(" and ".join(stages) for stages in flows) or "a confirmation"
    raise Refused(
        f"the homeserver asks for {asked}, which this command can't give: "
        "reset the identity in a client such as Element, set up recovery there, and set matrix.recovery_key"
    )


def _base64(raw: bytes) -> str:
    return base64.b64encode(raw).decode().rstrip("=")
