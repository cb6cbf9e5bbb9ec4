"""Runs one of our own modules in a child process, for work that untrusted input could make endless or huge."""

import asyncio
import sys

from agent.util import process_tree, subprocess_main


class SubprocessError(Exception):
    """A child process refused its input, failed or ran out of time. The message is a clause that people may see."""


async def run_module(module: str, task: str, seconds: float, *arguments: str, stdin: bytes = b"") -> bytes:
    """Call the module's `work(stdin, *arguments)` in a child process with no environment, and return its bytes.

    `work` refuses its input by returning a `str`, which becomes the message of a `SubprocessError`. `task` names the
    work in other errors, as in "reading the PDF".
    """
    # -P keeps the folder of the entry point off the import path.
    command = (sys.executable, "-P", subprocess_main.__file__, module, str(int(seconds) + 1), *arguments)
    process = await asyncio.create_subprocess_exec(
        *command,
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
        env={},
        start_new_session=True,
    )
    try:
        async with asyncio.timeout(seconds):
            output, _ = await process.communicate(stdin)
    except TimeoutError:
        raise SubprocessError(f"{task} took over {seconds:g} s") from None
    finally:
        process_tree.kill_group(process.pid)
        await process.wait()
    if process.returncode == subprocess_main.REFUSED_STATUS:
        raise SubprocessError(output.decode())
    if process.returncode:
        raise SubprocessError(f"{task} is too complex")
    return output
