"""Checks that Chromium starts as the tool `browser` would start it."""

import asyncio

from bot.config.base import Config
from bot.features.browser.feature import is_wanted, start_of
from bot.runtime.findings import Check, fault, ok, warning


def checks(config: Config) -> dict[str, Check]:
    return {"browser": _check(config)} if is_wanted(config) else {}


async def _check(config: Config) -> Check:
    from bot.features.browser.browser_process import BrowserProcess
    from bot.features.browser.protocol import BrowserBrokenError

    start = start_of(config)
    browser = BrowserProcess(config.settings.browser, start)
    cause = ""
    running = asyncio.create_task(browser.run())
    try:
        await browser.start()
    except BrowserBrokenError as error:
        cause = str(error)
    finally:
        browser.end("the check is over")
        await running
    if cause:
        yield fault(f"no browser can be opened, because {cause}", "Mend that, or set another browser.program.")
    elif start.sandbox:
        yield ok(f"{start.program} starts, with its sandbox")
    else:
        yield warning(f"{start.program} starts with no sandbox, so a page that exploits it gets all of its rights")
