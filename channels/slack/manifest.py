"""The manifest from which Slack creates the app."""

import json
from typing import Any
from urllib.parse import urlencode

SCOPES = (
    *("app_mentions:read", "chat:write", "commands", "reactions:read", "reactions:write", "files:read", "files:write"),
    *("channels:history", "groups:history", "im:history", "mpim:history"),
    *("channels:read", "groups:read", "im:read", "mpim:read", "im:write", "users:read", "usergroups:read"),
)
_EVENTS = (
    *("app_mention", "message.channels", "message.groups", "message.im", "message.mpim"),
    *("reaction_added", "reaction_removed", "file_deleted"),
)
_DESCRIPTION = "An agent that the whole team shares."


def events_route(account: str) -> str:
    """`slack.eu` is at `/slack/eu/events`."""
    return f"/{account.replace('.', '/')}/events"


def build_manifest(name: str, command: str, request_url: str | None, *, agent_pane: bool) -> dict[str, Any]:
    """With no `request_url`, the app uses Socket Mode."""
    url = {"request_url": request_url} if request_url else {}
    slash = {"command": command, "description": "Ask the agent, or give it a command", "should_escape": True}
    return {
        "display_information": {"name": name, "description": _DESCRIPTION},
        "features": {
            "bot_user": {"display_name": command.removeprefix("/"), "always_online": False},
            # A read-only tab would block DMs with no error.
            "app_home": {"messages_tab_enabled": True, "messages_tab_read_only_enabled": False},
            "slash_commands": [slash | ({"url": request_url} if request_url else {})],
        }
        | ({"agent_view": {"agent_description": _DESCRIPTION}} if agent_pane else {}),
        "oauth_config": {"scopes": {"bot": [*SCOPES, *["assistant:write"] * agent_pane]}},
        "settings": {
            "socket_mode_enabled": not request_url,
            "token_rotation_enabled": False,
            "interactivity": {"is_enabled": True} | url,
            "event_subscriptions": {
                "bot_events": [*_EVENTS, *["app_home_opened", "agent_session_stopped"] * agent_pane]
            }
            | url,
        },
    }


def creation_link(written: dict[str, Any]) -> str:
    query = {"new_app": 1, "manifest_json": json.dumps(written, separators=(",", ":"))}
    return f"https://api.slack.com/apps?{urlencode(query)}"
