"""Downloads people's files from Slack, and uploads the bot's. The token is sent only to Slack's own hosts."""

from collections.abc import Callable

import aiohttp
from yarl import URL

from channels.base import Attachment, FileUpload, Post, RateLimited, Refused, Unreachable
from channels.slack import blocks
from channels.slack.api import Json, SlackApi

REF_PREFIX = "file:"
SHARING_SECONDS = 5.0
"""How long an uploaded file may take to appear in the history, because Slack scans it first."""
_TRANSFER_TIMEOUT = aiohttp.ClientTimeout(total=300, sock_connect=10, sock_read=30)
_MAX_REDIRECTS = 4
_CDN_DOMAINS = ("slack-edge.com", "slack-files.com")
_NO_ACCESS = "Slack refused me access to it. An operator should check that the app has the files:read scope"
_UNAVAILABLE = {
    "hidden_by_limit": "Slack hides it, because of the workspace's plan",
    "access_denied": "Slack does not let me see it",
    "file_not_found": "it was deleted",
    "tombstone": "it was deleted",
}
"""Why a file can't be downloaded, by its `mode` or `file_access`."""
_START_BYTES = 200


def may_receive_token(url: URL, api_url: URL) -> bool:
    """Return whether the URL is on the API's own origin or, for the real Slack, on a host under its domain."""
    on_slack = api_url.host in ("slack.com", "slack-gov.com")
    return _origin(url) == _origin(api_url) or (on_slack and _is_under(url, api_url.host or ""))


def _origin(url: URL) -> tuple[str, str | None, int | None]:
    return url.scheme, url.host, url.port


def _is_under(url: URL, domain: str) -> bool:
    return (url.scheme, url.port) == ("https", 443) and f".{url.host}".endswith(f".{domain}")


async def download(api: SlackApi, file: Attachment, write: Callable[[bytes], None]) -> None:
    """Download a file. Redirects are followed by hand, so that each host is checked before it is asked."""
    # An event from another organisation has only the file's id, so the details are always fetched.
    try:
        info = (await api.call("files_info", file=file.locator))["file"]
    except Refused as refusal:
        raise Refused(_NO_ACCESS if str(refusal) == "missing_scope" else f"Slack answered {refusal}") from None
    if problem := _UNAVAILABLE.get(info.get("mode")) or _UNAVAILABLE.get(info.get("file_access")):
        raise Refused(problem)
    if info.get("filetype") == "email" and info.get("plain_text"):
        return write(_email_text(info).encode())
    address = info.get("list_csv_download_url") or info.get("url_private_download") or info.get("url_private")
    if info.get("is_external") or not address:
        raise Refused("it is not stored in Slack")
    try:
        url = URL(address)
        for _ in range(_MAX_REDIRECTS):
            trusted = may_receive_token(url, URL(api.client.base_url))
            if not (trusted or any(_is_under(url, domain) for domain in _CDN_DOMAINS)):
                raise Refused("its address is not one of Slack's")
            headers = {"Authorization": f"Bearer {api.client.token}"} if trusted else {}
            request = api.http.get(
                url, headers=headers, allow_redirects=False, timeout=_TRANSFER_TIMEOUT, proxy=api.proxy_for(url)
            )
            async with request as response:
                if response.status // 100 != 3:
                    return await _read_download(response, info, write)
                url = url.join(URL(response.headers.get("Location", "")))
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        raise Unreachable(f"the download failed ({type(error).__name__})") from None
    raise Refused(_NO_ACCESS)


async def _read_download(response: aiohttp.ClientResponse, info: Json, write: Callable[[bytes], None]) -> None:
    if response.status == 429 or response.status >= 500:
        raise Unreachable(f"Slack answered {response.status}")
    if not response.ok:
        raise Refused(_NO_ACCESS)
    size = 0
    start = b""
    async for chunk in response.content.iter_chunked(2**16):
        write(chunk)
        size += len(chunk)
        start = (start + chunk[:_START_BYTES])[:_START_BYTES]
    # Without access, Slack sends its sign-in page as if that were the file.
    if response.content_type == "text/html" and size != info.get("size"):
        # A canvas is converted to HTML on request, so its size says nothing. Unlike the sign-in page, it has no
        # doctype.
        is_canvas = info.get("filetype") in ("quip", "canvas") and b"<!doctype" not in start.lower()
        if not is_canvas:
            raise Refused(_NO_ACCESS)


def _email_text(info: Json) -> str:
    """Return the text of an email that was sent into Slack. Its download would be only the body, as HTML."""
    lines = []
    for header in ("from", "to", "cc"):
        if people := [entry.get("original") or entry.get("address") or "" for entry in info.get(header) or ()]:
            lines.append(f"{header.capitalize()}: {', '.join(people)}")
    lines.append(f"Subject: {info.get('subject') or ''}")
    if names := [entry.get("filename") or "file" for entry in info.get("attachments") or ()]:
        lines.append(f"Attachments, which were not read: {', '.join(names)}")
    return "\n".join([*lines, "", info["plain_text"]])


async def upload(api: SlackApi, post: Post, file: FileUpload) -> str:
    """Upload a file and return its ref. Nothing shows before the last call, so only that call can leave doubt."""
    data = await file.read()
    slot = await api.call("files_getUploadURLExternal", filename=file.name, length=len(data))
    try:
        url = slot["upload_url"]
        async with api.http.post(url, data=data, timeout=_TRANSFER_TIMEOUT, proxy=api.proxy_for(url)) as response:
            if response.status == 429:
                raise RateLimited(5)
            if response.status // 100 == 4:
                raise Refused(f"Slack answered {response.status}")
            response.raise_for_status()
    except (aiohttp.ClientError, TimeoutError) as error:
        raise Unreachable(f"the upload failed ({type(error).__name__})", lasting=True) from None
    await api.call(
        "files_completeUploadExternal",
        files=[{"id": slot["file_id"], "title": file.name}],
        channel_id=post.place,
        thread_ts=post.thread or None,
        blocks=[blocks.marker_block(post)],
    )
    return f"{REF_PREFIX}{slot['file_id']}"


def file_ref_of(message: Json) -> str:
    """Return the ref of a message with a file. An upload does not report its message, so the file's id is used."""
    return f"{REF_PREFIX}{message['files'][0]['id']}" if message.get("files") else str(message["ts"])
