"""Lets the model ask agents on other servers, over the A2A protocol. Start with `remote_agent.py`."""
