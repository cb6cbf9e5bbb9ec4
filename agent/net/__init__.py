"""Outbound network access: the guard against private addresses, the operator's proxies, and downloads of pages.

`address_guard.py` decides where a connection may go, and `page_fetcher.py` shows how it is applied.
"""
