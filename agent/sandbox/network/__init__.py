"""A sandbox's only way to the network: a proxy in the bot, which connects to the allowed hosts.

`host_policy.py` says what is allowed, `proxy.py` makes the connections, and `bridge.py` links a sandbox to the proxy.
"""
