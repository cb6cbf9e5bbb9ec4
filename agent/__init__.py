"""What the agent does with a session: models, tools, permissions and the turn. It knows no platform."""
