"""Works out which calls an approval "for this session" covers."""

import hashlib
import json
from collections.abc import Sequence

from agent.matching.resources import GuardedResource
from agent.tools.base import ApprovalScope, CallPreview, Tool, TransactionContext
from storage.records import ToolCall

GRANT_SECONDS = 8 * 3600
"""How long an approval for the session lasts."""
SAME_CALL = ApprovalScope("this tool with exactly these arguments")


def approval_scope(
    call: ToolCall, tool: Tool, context: TransactionContext, preview: CallPreview, held: Sequence[GuardedResource]
) -> ApprovalScope:
    """Return the call's scope, with the key under which an approval for the session is stored.

    `held` are the call's files and URLs that need an approval of their own. A wider scope never covers those.
    """
    declared = tool.scope(json.loads(call.arguments), context) if tool.scope else None
    scope = declared or SAME_CALL
    if held and scope.key:
        scope = SAME_CALL
    same_call = [call.fingerprint, preview.basis or preview.text, sorted(resource.name for resource in held)]
    session = context.writer.session
    parts = [session.project, session.worktree_name, scope.key or same_call]
    return ApprovalScope(scope.covers, hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32])
