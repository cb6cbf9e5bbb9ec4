"""Imports the MCP servers of another program's JSON file into threadhand.toml, and their secrets into .env."""
