"""The MCP client: connects to a server, lists its tools and calls them.

Start with `supervisor.py`, which keeps one `McpConnection` open. All other modules import the MCP SDK, which is slow to
load, so the supervisor imports them only when it runs.
"""
