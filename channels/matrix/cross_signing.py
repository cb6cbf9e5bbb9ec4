"""Gives the account a cross-signing identity and signs the bot's device with it, which nio can't do.

Clients show a warning beside an unsigned device's messages, or share no keys with that device at all.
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


class _NoSigningKeyError(Refused):
    """The account's identity was made by another client, and the bot can't get its signing key."""


class _SigningKey:
    def __init__(self, user_id: str, seed: bytes) -> None:
        self._user_id = user_id
        self._private = Ed25519PrivateKey.from_private_bytes(seed)
        self.public = _base64(self._private.public_key().public_bytes_raw())
        self.id = f"ed25519:{self.public}"

    def to_json(self, usage: str) -> Json:
        return {"user_id": self._user_id, "usage": [usage], "keys": {self.id: self.public}}

    def sign(self, value: Json) -> Json:
        unsigned = {name: field for name, field in value.items() if name not in ("signatures", "unsigned")}
        canonical = json.dumps(unsigned, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()
        return unsigned | {"signatures": {self._user_id: {self.id: _base64(self._private.sign(canonical))}}}


class _OwnIdentity:
    """The master key and the self-signing key that follow from the bot's saved seeds."""

    def __init__(self, user_id: str, credentials: MatrixCredentials) -> None:
        self.master = _SigningKey(user_id, bytes.fromhex(credentials.master_seed))
        self.signer = _SigningKey(user_id, bytes.fromhex(credentials.self_signing_seed))

    def to_json(self) -> Json:
        return {
            "master_key": self.master.to_json("master"),
            "self_signing_key": self.master.sign(self.signer.to_json("self_signing")),
        }


class _PublishedKeys(BaseModel):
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
    """Sign the bot's device, and first publish an identity if the account has none.

    An identity that another client made is never replaced. The bot works unsigned too, so a refusal is only logged.
    """
    user_id = settings.user_id
    own = _OwnIdentity(user_id, credentials)
    try:
        published = await _fetch_published_keys(api, user_id)
        device = published.devices.get(credentials.device_id, {})
        # Without this check, the homeserver could get keys of its own signed.
        if device.get("keys") != device_keys:
            raise Refused("the homeserver shows keys for this device that are not the bot's")

        if not published.master_ids:
            await api.call("POST", "keys", "device_signing", "upload", json=own.to_json())
            if settings.recovery_key:
                log.warning("matrix.recovery_key is not used: the account had no identity, so the bot made its own")
            signer = own.signer
        elif published.signer_ids & device.get("signatures", {}).get(user_id, {}).keys():
            return
        elif own.signer.id in published.signer_ids:
            signer = own.signer
        else:
            signer = await _recover_signer(api, settings, published)

        signatures = {user_id: {credentials.device_id: signer.sign(device)}}
        uploaded = await api.call("POST", "keys", "signatures", "upload", json=signatures)
        if failures := uploaded.get("failures"):
            raise Refused(str(failures))
        log.info("cross-signed the Matrix device", device=credentials.device_id)
    except Refused as refusal:
        advice = {"remedy": _REMEDIES} if isinstance(refusal, _NoSigningKeyError) else {}
        log.warning("the Matrix device is not cross-signed", cause=str(refusal), **advice)


async def reset_identity(settings: MatrixSettings, folder: Path, open_http: OpenHttp) -> bool:
    """Publish a new identity, with which the next start signs the device.

    Return False if the account's identity is the bot's own already.
    """
    async with open_api(settings, open_http) as api:
        login = MatrixLogin(api, settings, folder)
        await login.start()
        api.renew = None  # A renewal would save the old seeds over the new seeds.
        own = _OwnIdentity(settings.user_id, login.credentials)
        if own.master.id in (await _fetch_published_keys(api, settings.user_id)).master_ids:
            return False
        # Use new keys, because the saved ones may belong to an identity that someone had reason to replace.
        keys = _OwnIdentity(settings.user_id, renew_seeds(folder)).to_json()
        try:
            await api.call("POST", "keys", "device_signing", "upload", json=keys)
        except ConfirmationRequiredError as required:
            auth = _answer_challenge(_Challenge.model_validate(required.challenge), settings)
            try:
                await api.call("POST", "keys", "device_signing", "upload", json=keys | {"auth": auth})
            except Refused as refusal:
                raise Refused(f"the homeserver did not accept matrix.password ({refusal})") from None
        return True


async def _fetch_published_keys(api: MatrixApi, user_id: str) -> _PublishedKeys:
    known = await api.call("POST", "keys", "query", json={"device_keys": {user_id: []}})
    masters, signers, devices = (
        known.get(kind, {}).get(user_id, {}) for kind in ("master_keys", "self_signing_keys", "device_keys")
    )
    return _PublishedKeys(
        master_ids=set(masters.get("keys", ())), signer_ids=set(signers.get("keys", ())), devices=devices
    )


async def _recover_signer(api: MatrixApi, settings: MatrixSettings, published: _PublishedKeys) -> _SigningKey:
    """Fetch the other client's self-signing key with the recovery key. The key is used once and never saved."""
    if not settings.recovery_key:
        raise _NoSigningKeyError("the account has an identity from another client, or from a data_dir that was lost")
    recovery_key = settings.recovery_key.get_secret_value()
    try:
        seed = await secret_storage.read_key(api, settings.user_id, "m.cross_signing.self_signing", recovery_key)
    except Refused as refusal:
        raise _NoSigningKeyError(str(refusal)) from None
    signer = _SigningKey(settings.user_id, seed)
    if signer.id not in published.signer_ids:
        raise _NoSigningKeyError("the account's secret storage holds an identity that has since been replaced")
    return signer


def _answer_challenge(challenge: _Challenge, settings: MatrixSettings) -> Json:
    """Return the `auth` field that confirms a request, or raise `Refused` with what the operator must do."""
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
