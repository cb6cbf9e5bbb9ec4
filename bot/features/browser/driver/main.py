"""The entry point of the driver: the program that runs one browser for the bot.

It reads commands from its standard input until that ends, which happens however the bot dies. It then kills Chromium
and removes its folder.
"""

import asyncio
import ctypes
import os
import shutil
import signal
import sys
import threading
from contextlib import suppress

from pydantic import TypeAdapter

from agent.util import process_tree
from agent.util.formatting import one_line
from bot.features.browser.driver.page_controller import PageController
from bot.features.browser.protocol import (
    BrowserBrokenError,
    BrowserCommand,
    BrowserRefusedError,
    CheckElement,
    ClickOrType,
    DriverReply,
    OpenPage,
    StartBrowser,
    TakeScreenshot,
    TakeSnapshot,
)

_PR_SET_CHILD_SUBREAPER = 36
_COMMAND_ADAPTER = TypeAdapter[BrowserCommand](BrowserCommand)
_REPLY_ADAPTER = TypeAdapter(DriverReply)


def main(folder: str) -> None:
    os.nice(10)
    with suppress(AttributeError):  # On Linux, the processes that Chromium orphans then stay in this process tree.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    controller = PageController()
    # Commands run on another thread, so that nothing a page does can keep this one from seeing the end of the input.
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        for line in sys.stdin.buffer:
            asyncio.run_coroutine_threadsafe(_handle_line(controller, line), loop)
    finally:
        _kill_descendants()
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)


async def _handle_line(controller: PageController, line: bytes) -> None:
    try:
        reply = _REPLY_ADAPTER.dump_json(await _execute(controller, _COMMAND_ADAPTER.validate_json(line)))
    except BrowserRefusedError as error:
        reply = _REPLY_ADAPTER.dump_json(DriverReply(refused=str(error)))
    except Exception as error:
        first_line = str(error).partition("\n")[0]
        cause = str(error) if isinstance(error, BrowserBrokenError) else f"it failed: {first_line}"
        reply = _REPLY_ADAPTER.dump_json(DriverReply(broken=one_line(cause, 400)))
    sys.stdout.buffer.write(reply + b"\n")
    sys.stdout.buffer.flush()


async def _execute(controller: PageController, command: BrowserCommand) -> DriverReply:
    match command:
        case StartBrowser():
            await controller.start(command)
        case OpenPage():
            await controller.open(command)
        case CheckElement():
            await controller.locate(command)
        case ClickOrType():
            await controller.click_or_type(command)
        case TakeSnapshot():
            return DriverReply(snapshot=await controller.take_snapshot())
        case TakeScreenshot():
            return DriverReply(screenshot=await controller.take_screenshot())
    return DriverReply()


def _kill_descendants() -> None:
    while descendants := process_tree.list_processes(os.getpid())[1:]:
        for process in descendants:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(process.pid, signal.SIGKILL)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


if __name__ == "__main__":
    main(sys.argv[1])
