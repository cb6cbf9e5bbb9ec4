"""MCP servers to which each person signs in with OAuth.

Start with `per_user_server.py`, which offers such a server's tools, and `flow.py`, which has the steps of a sign-in.
"""
