"""An MCP server over stdio that does one thing at a time, and gets stuck or answers as a call tells it to.

Its argument is the JSON of further entries for its list of tools.
"""

import json
import os
import sys
import time
from pathlib import Path

READS = {"inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
NAMES = ("pid", "block", "ignore", "deadlock", "reply")
TOOLS = [*({"name": name} | READS for name in NAMES), *json.loads(sys.argv[1] if sys.argv[1:] else "[]")]
deadlocked = False


def call(name, arguments):
    """The fields of the answer, or None for no answer."""
    global deadlocked
    deadlocked |= name == "deadlock"
    if deadlocked or name == "ignore":
        return None
    if name == "block":
        Path("blocked").touch()
        while not Path("released").exists():
            time.sleep(0.02)
    return arguments if name == "reply" else {"result": {"content": [{"type": "text", "text": str(os.getpid())}]}}


for line in sys.stdin:
    request = json.loads(line)
    match request["method"]:
        case "initialize":
            about = {"protocolVersion": "2025-06-18", "serverInfo": {"name": "faulty", "version": "1"}}
            answer = {"result": about | {"capabilities": {"tools": {}}}}
        case "tools/list":
            answer = {"result": {"tools": TOOLS}}
        case "tools/call":
            answer = call(request["params"]["name"], request["params"].get("arguments"))
        case _:
            answer = {"error": {"code": -32601, "message": "no such method"}}
    if answer and "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | answer), flush=True)
