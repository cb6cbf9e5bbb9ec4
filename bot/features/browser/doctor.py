"""The doctor's check that Chromium starts in the way that the tool `browser` would start it."""

import asyncio

from bot.config.base import Config
from bot.features.browser.browser_process import BrowserProcess
from bot.features.browser.installation import build_start_command
from bot.features.browser.protocol import BrowserBrokenError
from bot.features.browser.settings import BrowserSettings
from bot.runtime.findings import Check, fault, ok, warning


async def check_browser(settings: BrowserSettings, config: Config) -> Check:
    """Start one browser and close it again."""
    command = build_start_command(settings, config)
    browser = BrowserProcess(settings, command)
    running = asyncio.create_task(browser.run())
    cause = ""
    try:
        await browser.start()
    except BrowserBrokenError as error:
        cause = str(error)
    finally:
        browser.end("the check is over")
        await running
    if cause:
        yield fault(f"no browser can be opened, because {cause}", "Mend that, or set another browser.program.")
    elif command.sandbox:
        yield ok(f"{command.program} starts, with its sandbox")
    else:
        yield warning(f"{command.program} starts with no sandbox, so a page that exploits it gets all of its rights")
