"""Works out which calls an approval "for this session" covers."""

import hashlib
import json
from collections.abc import Sequence

from agent.permissions.resources import Resource
from agent.tools.contract import Desk, Preview, Scope, Tool
from storage.records import Call

GRANT_SECONDS = 8 * 3600
"""How long an approval for the session lasts."""
SAME_CALL = Scope("this tool with exactly these arguments")


def scope_of(call: Call, tool: Tool, desk: Desk, preview: Preview, held: Sequence[Resource]) -> Scope:
    """Return the call's scope, with the key under which an approval for the session is stored.

    `held` are the call's files and URLs that need an approval of their own. A wider scope never covers those.
    """
    declared = tool.scope(json.loads(call.arguments), desk) if tool.scope else None
    scope = declared or SAME_CALL
    if held and scope.key:
        scope = SAME_CALL
    same_call = [call.fingerprint, preview.basis or preview.text, sorted(resource.name for resource in held)]
    session = desk.outlet.session
    parts = [session.project, session.worktree_name, scope.key or same_call]
    return Scope(scope.covers, hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32])
