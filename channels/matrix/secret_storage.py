"""Reads a secret that another client keeps in the account's data, encrypted with the recovery key."""

import base64
import hmac
from functools import reduce
from operator import xor
from typing import Annotated

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from pydantic import BaseModel, BeforeValidator

from channels.base import Refused
from channels.matrix.api import MatrixApi

_BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
_PREFIX = b"\x8b\x01"
_KEY_BYTES = 32


def _from_base64(text: object) -> bytes:
    # Some clients pad it and some don't.
    return base64.b64decode(f"{text}==")


_Base64 = Annotated[bytes, BeforeValidator(_from_base64)]


class _EncryptedSecret(BaseModel):
    """A secret that is encrypted with the algorithm m.secret_storage.v1.aes-hmac-sha2."""

    iv: _Base64
    ciphertext: _Base64
    mac: _Base64


class _StoredSecret(BaseModel):
    encrypted: dict[str, _EncryptedSecret] = {}
    """One copy for each recovery key. A deleted secret has none."""


async def read_key(api: MatrixApi, user_id: str, name: str, recovery_key: str) -> bytes:
    """Return the private key that is stored under this name. A `Refused` tells the operator why there is none."""
    derived = HKDF(SHA256(), length=64, salt=bytes(32), info=name.encode()).derive(_decode_recovery_key(recovery_key))
    aes_key, mac_key = derived[:32], derived[32:]
    try:
        copies = (await _fetch(api, user_id, name)).encrypted.values()
        if not copies:
            raise Refused("the account's secret storage is not set up, or lacks the identity's keys")
        for copy in copies:
            if hmac.compare_digest(hmac.digest(mac_key, copy.ciphertext, "sha256"), copy.mac):
                cipher = Cipher(algorithms.AES(aes_key), modes.CTR(copy.iv)).decryptor()
                key = _from_base64((cipher.update(copy.ciphertext) + cipher.finalize()).decode())
                if len(key) != _KEY_BYTES:
                    raise ValueError("not a key")
                return key
    except ValueError:
        raise Refused("the account's secret storage is damaged, or of an unknown kind") from None
    raise Refused("matrix.recovery_key does not open the account's secret storage: it is an old one, or another's")


async def _fetch(api: MatrixApi, user_id: str, name: str) -> _StoredSecret:
    try:
        return _StoredSecret.model_validate(await api.call("GET", "user", user_id, "account_data", name))
    except Refused as refusal:
        if str(refusal).startswith("M_NOT_FOUND"):
            return _StoredSecret()
        raise


def _decode_recovery_key(recovery_key: str) -> bytes:
    """Decode a recovery key: base 58 of a prefix, the key and a parity byte, with spaces anywhere."""
    digits = [_BASE58.find(letter) for letter in "".join(recovery_key.split())]
    number = 0 if -1 in digits else reduce(lambda high, digit: high * 58 + digit, digits, 0)
    raw = number.to_bytes((number.bit_length() + 7) // 8)
    if len(raw) != len(_PREFIX) + _KEY_BYTES + 1 or not raw.startswith(_PREFIX) or reduce(xor, raw):
        raise Refused("matrix.recovery_key is mistyped: it is 12 groups of 4 characters, and not a passphrase")
    return raw[len(_PREFIX) : -1]
