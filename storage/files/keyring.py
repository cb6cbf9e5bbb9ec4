"""Encrypts ("seals") stored credentials with AES-256-GCM."""

import hashlib
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from storage.files import atomic, owner_only

_FORMAT = b"\x01"
_NONCE_BYTES = 12


@dataclass(frozen=True)
class Keyring:
    """A list of encryption keys. The first key seals new values, and any key may open a sealed value."""

    file: Path
    """The key file. It is created when first needed, and is read at each use, so that a rotation needs no restart."""
    configured: Sequence[str] = field(default=(), repr=False)
    """The keys from the config. They come first, so the file's keys then only open what was sealed earlier."""

    def seal(self, name: str, value: str) -> bytes:
        """Encrypt a value.

        The name is authenticated with it, so that one person's value cannot be moved to another's row.
        """
        return self.seal_bytes(name, value.encode())

    def open(self, name: str, sealed: bytes) -> str | None:
        """Decrypt a value. Return None if no key fits."""
        value = self.open_bytes(name, sealed)
        return None if value is None else value.decode()

    def seal_bytes(self, name: str, value: bytes) -> bytes:
        if not self._keys():
            self._rewrite(lambda stored: stored or [_new_key()])
        nonce = secrets.token_bytes(_NONCE_BYTES)
        return _FORMAT + nonce + _cipher(self._keys()[0]).encrypt(nonce, value, name.encode())

    def open_bytes(self, name: str, sealed: bytes) -> bytes | None:
        nonce = sealed[1 : 1 + _NONCE_BYTES]
        body = sealed[1 + _NONCE_BYTES :]
        for key in self._keys():
            with suppress(InvalidTag, ValueError):
                return _cipher(key).decrypt(nonce, body, name.encode())
        return None

    def rotate(self) -> None:
        """Put a new key first in the file. The earlier keys stay, because backups were sealed with them."""
        self._rewrite(lambda stored: [_new_key(), *stored])

    def add_keys_from(self, file: Path) -> None:
        """Append the keys of another key file, if it exists."""
        if added := _keys_in(file):
            self._rewrite(lambda stored: list(dict.fromkeys([*stored, *added])))

    def _rewrite(self, change: Callable[[list[str]], list[str]]) -> None:
        with owner_only.lock(self.file.with_suffix(".lock")):
            stored = _keys_in(self.file)
            if (keys := change(stored)) != stored:
                with atomic.replace_file(self.file) as file:
                    file.write("".join(f"{key}\n" for key in keys).encode())

    def _keys(self) -> list[str]:
        return [*self.configured, *_keys_in(self.file)]


def _new_key() -> str:
    return secrets.token_urlsafe(32)


def _keys_in(file: Path) -> list[str]:
    return file.read_text(encoding="utf-8-sig", errors="replace").split() if file.exists() else []


def _cipher(key: str) -> AESGCM:
    return AESGCM(hashlib.sha256(key.encode()).digest())
