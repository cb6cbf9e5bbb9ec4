"""Downloads and uploads Matrix media. Files in an encrypted room are encrypted, so the homeserver can't read them."""

import asyncio
import base64
import hashlib
import json
import re
from collections.abc import Callable
from contextlib import suppress

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from nio.crypto import encrypt_attachment

from channels.base import Attachment, FileUpload, Refused, Unreachable
from channels.matrix.api import Json, MatrixApi

_MXC_URI = re.compile(r"mxc://([A-Za-z0-9\[][A-Za-z0-9.:\[\]-]*)/([A-Za-z0-9_-]+)")
_SHOWN_INLINE = ("image/png", "image/jpeg", "image/gif", "image/webp")


async def download(api: MatrixApi, file: Attachment, write: Callable[[bytes], None]) -> None:
    """Download and decrypt a file. Only the bot's own homeserver is asked, and it fetches other servers' media."""
    location = json.loads(file.locator)
    if not (address := _MXC_URI.fullmatch(str(location.get("url")))):
        raise Refused("its address is not one of Matrix's")
    if "key" not in location:
        return await api.download(address[1], address[2], write)
    try:
        key, counter = _decode_base64(location["key"]["k"]), _decode_base64(location["iv"])
        expected = _decode_base64(location["hashes"]["sha256"])
        cipher = Cipher(algorithms.AES256(key), modes.CTR(counter)).decryptor()
    except (ValueError, TypeError, LookupError):
        raise Refused("its key is malformed") from None
    digest = hashlib.sha256()

    def decrypt(chunk: bytes) -> None:
        digest.update(chunk)
        write(cipher.update(chunk))

    await api.download(address[1], address[2], decrypt)
    if digest.digest() != expected:
        raise Refused("it was changed on the way")
    return None


async def upload(api: MatrixApi, file: FileUpload, *, encrypted: bool) -> Json:
    """Upload a file, and return the content of the event that shares it.

    The upload names neither the file nor its type.
    """
    data = await file.read()
    # Synapse drops the connection for a file that is too large, which would look like a temporary failure.
    limit = None
    with suppress(Refused):
        limit = (await api.call("GET", "media", "config", base="client/v1")).get("m.upload.size")
    if limit and len(data) > limit:
        raise Refused(f"the homeserver takes at most {limit:,} bytes")
    content = {
        "msgtype": "m.image" if file.media_type in _SHOWN_INLINE else "m.file",
        "body": file.name,
        "filename": file.name,
        "info": {"mimetype": file.media_type, "size": len(data)},
        "m.mentions": {},
    }
    keys = None
    if encrypted:
        data, keys = await asyncio.to_thread(encrypt_attachment, data)
    try:
        url = (await api.call("POST", "upload", data=data, base="media/v3", seconds=300))["content_uri"]
    except Unreachable as error:
        raise Unreachable(f"the upload failed: {error}", lasting=True) from None
    return content | ({"file": keys | {"url": url}} if keys else {"url": url})


def _decode_base64(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "==")
