"""Outbound network access: the guard against private addresses, the operator's proxies, and downloads of pages.

`agent.net.address_guard` decides where a connection may go, and `agent.net.page_fetcher` shows how it is applied.
"""
