"""Builds the manifest from which Slack creates the app."""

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
    """Return the path at which an account receives events. For `slack.eu` it is `/slack/eu/events`."""
    return f"/{account.replace('.', '/')}/events"


def build_manifest(name: str, command: str, request_url: str | None, *, agent_pane: bool) -> dict[str, Any]:
    """Return the app's manifest. Without a `request_url`, the app uses Socket Mode."""
    slash_command = {"command": command, "description": "Ask the agent, or give it a command", "should_escape": True}
    delivery = {}
    if request_url:
        slash_command["url"] = request_url
        delivery["request_url"] = request_url
    features: dict[str, Any] = {
        "bot_user": {"display_name": command.removeprefix("/"), "always_online": False},
        # A read-only tab would block DMs with no error.
        "app_home": {"messages_tab_enabled": True, "messages_tab_read_only_enabled": False},
        "slash_commands": [slash_command],
    }
    scopes = list(SCOPES)
    events = list(_EVENTS)
    if agent_pane:
        features["agent_view"] = {"agent_description": _DESCRIPTION}
        scopes.append("assistant:write")
        events += ["app_home_opened", "agent_session_stopped"]
    return {
        "display_information": {"name": name, "description": _DESCRIPTION},
        "features": features,
        "oauth_config": {"scopes": {"bot": scopes}},
        "settings": {
            "socket_mode_enabled": not request_url,
            "token_rotation_enabled": False,
            "interactivity": {"is_enabled": True, **delivery},
            "event_subscriptions": {"bot_events": events, **delivery},
        },
    }


def creation_link(manifest: dict[str, Any]) -> str:
    """Return the link that opens Slack's page for a new app, with this manifest filled in."""
    query = {"new_app": 1, "manifest_json": json.dumps(manifest, separators=(",", ":"))}
    return f"https://api.slack.com/apps?{urlencode(query)}"
