"""The program that `agent.children` starts: it caps its own time and memory, and then does one module's work."""

import importlib
import logging
import resource
import sys
from contextlib import suppress
from pathlib import Path

MAX_MEMORY = 2**30 * 2
MAX_OUTPUT = 20_000_000
REFUSED = 3
"""The exit status which means that the output is why there is none."""


def main(module: str, seconds: str, *arguments: str) -> int:
    logging.disable()
    sys.path.append(str(Path(__file__).parents[1]))
    with suppress(ValueError, OSError):
        # The bot ends it in time too, unless the bot itself was killed.
        resource.setrlimit(resource.RLIMIT_CPU, (int(seconds), int(seconds)))
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
    match importlib.import_module(module).work(sys.stdin.buffer.read(), *arguments):
        case bytes(output) if len(output) <= MAX_OUTPUT:
            sys.stdout.buffer.write(output)
            return 0
        case refusal:
            cause = refusal if isinstance(refusal, str) else f"what it gave is over {MAX_OUTPUT:,} bytes"
            sys.stdout.buffer.write(cause.encode(errors="replace"))
            return REFUSED


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
