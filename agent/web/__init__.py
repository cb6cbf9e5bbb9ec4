"""Outbound network access: the guard against private addresses, the operator's proxies, and downloads of pages.

`agent.web.guard` decides where a connection may go, and `agent.web.fetching` shows how it is applied.
"""
