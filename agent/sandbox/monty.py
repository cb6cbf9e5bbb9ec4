"""Runs a model's Python in Monty, an interpreter with no way to the system. It runs as a child process."""

import json
from typing import Any

from agent.sandbox.capture import Capture

SECONDS = 20
MAX_MEMORY = 256 * 2**20


def work(given: bytes) -> bytes | str:
    from pydantic_monty import Monty, MontyError, MontyRuntimeError, MontySyntaxError, ResourceLimits

    asked, printed = json.loads(given), Capture()
    limits = ResourceLimits(max_feed_duration_secs=SECONDS, max_memory=MAX_MEMORY, max_total_sleep_secs=1)

    def show(_: Any, text: str) -> None:
        printed.add(text.encode(errors="replace"))

    try:
        with Monty(max_processes=1) as pool, pool.checkout(limits=limits) as session:
            value = session.feed_run(asked["code"], inputs={"files": asked["files"]}, print_callback=show)
    except MontyError as error:
        show(None, error.display() if isinstance(error, MontyRuntimeError | MontySyntaxError) else str(error))
        return printed.text
    if value is not None:
        show(None, value if isinstance(value, str) else repr(value))
    return printed.text.encode()
