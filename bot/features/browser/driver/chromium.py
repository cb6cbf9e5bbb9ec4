"""Starts Chromium so that it reaches the network only through our proxy, and writes nothing outside its folder."""

import os
import re
import shutil
from pathlib import Path

from playwright.async_api import Browser, BrowserContext, Error, async_playwright

from bot.features.browser.protocol import BrowserBrokenError, StartBrowser

WIDTH = 1280
HEIGHT = 720
_INVALID_HOST = "nowhere.invalid"
_FLAGS = (
    # The pages have a proxy of their own. This one is for Chromium's own traffic, which therefore goes nowhere.
    f"--proxy-server=socks5://{_INVALID_HOST}",
    "--proxy-bypass-list=<-loopback>",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    # Autofill would describe each form to Google, through the pages' proxy.
    f"--autofill-server-url=https://{_INVALID_HOST}/",
    # UDP does not go through a proxy.
    "--disable-quic",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
)
_LINK_OPENERS = ("xdg-email", "xdg-open", "xdg-settings")
"""With these programs Chromium would hand a link such as `mailto:` to another application, without asking."""


async def launch(command: StartBrowser) -> Browser:
    """Start Chromium, as the user `nobody` if this process is root. Raises `BrowserBrokenError`."""
    stubs = _create_opener_stubs()
    is_root = os.geteuid() == 0
    playwright = await async_playwright().start()
    try:
        return await playwright.chromium.launch(
            executable_path=Path(__file__).with_name("unprivileged.sh") if is_root else command.program,
            env={**os.environ, "PATH": f"{stubs}:{os.environ['PATH']}", "CHROMIUM": command.program},
            args=_FLAGS,
            chromium_sandbox=command.sandbox,
            timeout=0,
        )
    except Error as error:
        if command.sandbox and re.search(r"sandboxing failed|No usable sandbox|new namespace", error.message):
            raise BrowserBrokenError(
                "Chromium's sandbox can't start here. An operator can allow user namespaces, "
                "or set browser.sandbox = false"
            ) from None
        error_lines = re.findall(r"\[err\] (.+)", error.message) or error.message.splitlines()[:1]
        raise BrowserBrokenError(f"{command.program} did not start: {error_lines[-1]}") from None


async def new_profile(browser: Browser, proxy_port: int) -> BrowserContext:
    """Open a profile that uses the proxy. It is incognito, so its cookies and its cache never reach the disk."""
    profile = await browser.new_context(
        proxy={"server": f"socks5://127.0.0.1:{proxy_port}", "bypass": f"<-loopback>,{_INVALID_HOST}"},
        viewport={"width": WIDTH, "height": HEIGHT},
        accept_downloads=False,
    )
    profile.set_default_timeout(0)  # `BrowserProcess` enforces the timeouts.
    return profile


def _create_opener_stubs() -> Path:
    """Return a folder for the start of PATH, in which each of the link openers does nothing."""
    folder = Path.home() / "bin"
    folder.mkdir()
    for name in _LINK_OPENERS:
        (folder / name).symlink_to(shutil.which("false") or "/bin/false")
    return folder
