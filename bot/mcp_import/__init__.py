"""Brings the MCP servers of another program's JSON file into threadhand.toml. It writes no file itself."""
