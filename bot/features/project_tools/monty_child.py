"""The child process of the `python` tool. It runs the code in Monty, an interpreter with no access to the system."""

import json
from typing import Any

from agent.util.output_capture import OutputCapture

TIMEOUT_SECONDS = 20
MAX_MEMORY_BYTES = 256 * 2**20


def work(request_json: bytes) -> bytes | str:
    """Run the code of a JSON request. Return what it printed: as bytes on success, and as text after an error."""
    from pydantic_monty import Monty, MontyError, MontyRuntimeError, MontySyntaxError, ResourceLimits

    request = json.loads(request_json)
    printed = OutputCapture()
    limits = ResourceLimits(max_feed_duration_secs=TIMEOUT_SECONDS, max_memory=MAX_MEMORY_BYTES, max_total_sleep_secs=1)

    def collect(_: Any, text: str) -> None:
        printed.add(text.encode(errors="replace"))

    try:
        with Monty(max_processes=1) as pool, pool.checkout(limits=limits) as session:
            value = session.feed_run(request["code"], inputs={"files": request["files"]}, print_callback=collect)
    except MontyError as error:
        collect(None, error.display() if isinstance(error, MontyRuntimeError | MontySyntaxError) else str(error))
        return printed.text
    if value is not None:
        collect(None, value if isinstance(value, str) else repr(value))
    return printed.text.encode()
