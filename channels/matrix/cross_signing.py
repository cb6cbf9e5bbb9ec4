"""Gives the account an identity and signs the bot's device with it, which nio can't do.

Clients show a warning beside an unsigned device's messages, or share no keys with it at all.
"""

import base64
import json

import structlog
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from channels.contract import Refused
from channels.matrix.api import Api, Json
from channels.matrix.login import Credentials

log = structlog.get_logger()


class _Key:
    def __init__(self, user_id: str, seed: str) -> None:
        self._user_id = user_id
        self._private = Ed25519PrivateKey.from_private_bytes(bytes.fromhex(seed))
        self.public = _base64(self._private.public_key().public_bytes_raw())
        self.id = f"ed25519:{self.public}"

    def described(self, usage: str) -> Json:
        return {"user_id": self._user_id, "usage": [usage], "keys": {self.id: self.public}}

    def signed(self, value: Json) -> Json:
        bare = {name: field for name, field in value.items() if name not in ("signatures", "unsigned")}
        canonical = json.dumps(bare, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()
        return bare | {"signatures": {self._user_id: {self.id: _base64(self._private.sign(canonical))}}}


async def cross_sign(api: Api, user_id: str, credentials: Credentials) -> None:
    """Never replaces an identity that something else made. The bot works without one, so a refusal is only logged."""
    master, signer = _Key(user_id, credentials.master_seed), _Key(user_id, credentials.self_signing_seed)
    try:
        known = await api.call("POST", "keys", "query", json={"device_keys": {user_id: []}})
        published = known.get("master_keys", {}).get(user_id)
        if published is None:
            keys = {
                "master_key": master.described("master"),
                "self_signing_key": master.signed(signer.described("self_signing")),
            }
            await api.call("POST", "keys", "device_signing", "upload", json=keys)
        elif master.id not in published["keys"]:
            raise Refused("the account has an identity from another client; give the bot a fresh account")

        device = known["device_keys"][user_id][credentials.device_id]
        if signer.id not in device["signatures"][user_id]:
            signatures = {user_id: {credentials.device_id: signer.signed(device)}}
            if failures := (await api.call("POST", "keys", "signatures", "upload", json=signatures)).get("failures"):
                raise Refused(str(failures))
    except Refused as refusal:
        log.warning("the Matrix device is not cross-signed", cause=str(refusal))


def _base64(raw: bytes) -> str:
    return base64.b64encode(raw).decode().rstrip("=")
