"""An MCP server on the older protocol, written by hand so that it can page its list and flood its answers."""

import json
import sys

out = sys.stdout.buffer
out.write(b"Welcome!\n")
for line in sys.stdin:
    request = json.loads(line)
    params, answer = request.get("params") or {}, {"jsonrpc": "2.0", "id": request.get("id")}
    if request["method"] == "initialize":
        about = {"protocolVersion": "2025-06-18", "serverInfo": {"name": "unruly", "version": "1"}}
        answer["result"] = about | {"capabilities": {"tools": {}}}
    elif request["method"] == "tools/list":
        page = int(params.get("cursor", 0))
        answer["result"] = {
            "tools": [{"name": f"page{page}", "inputSchema": {"type": "object"}}],
            "nextCursor": str(min(page + 1, 2)),
        }
    elif request["method"] == "tools/call":
        out.write(b'{"result":{"content":[{"type":"text","text":"cut \\ud83d')
        for _ in range(params["arguments"]["megabytes"]):
            out.write(b"x" * 2**20)
        out.write(b'"}]},' + json.dumps(answer)[1:].encode() + b"\n")
        out.flush()
        continue
    else:
        answer["error"] = {"code": -32601, "message": "no such method"}
    out.write(json.dumps(answer).encode() + b"\n" if "id" in request else b"")
    out.flush()
