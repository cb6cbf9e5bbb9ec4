"""The entry point of the child processes that `agent.util.subprocesses` starts.

It limits its own CPU time and memory, and then calls the function `work` of the module that it is given.
"""

import importlib
import logging
import resource
import sys
from contextlib import suppress
from pathlib import Path

IMPORT_ROOT = next(folder.parent for folder in Path(__file__).parents if folder.name == "agent")
"""The folder that holds this project's packages. A child imports from there, so it runs the same code as the bot."""
MAX_MEMORY_BYTES = 2 * 2**30
MAX_OUTPUT_BYTES = 20_000_000
REFUSED_STATUS = 3
"""The exit status which means that the output is not a result, but the reason why there is none."""


def main(module: str, seconds: str, *arguments: str) -> int:
    logging.disable()
    sys.path.append(str(IMPORT_ROOT))
    with suppress(ValueError, OSError):
        # The bot also ends this process in time, but not if the bot itself has been killed.
        resource.setrlimit(resource.RLIMIT_CPU, (int(seconds), int(seconds)))
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    result = importlib.import_module(module).work(sys.stdin.buffer.read(), *arguments)
    if isinstance(result, bytes) and len(result) <= MAX_OUTPUT_BYTES:
        sys.stdout.buffer.write(result)
        return 0
    reason = result if isinstance(result, str) else f"what it gave is over {MAX_OUTPUT_BYTES:,} bytes"
    sys.stdout.buffer.write(reason.encode(errors="replace"))
    return REFUSED_STATUS


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
