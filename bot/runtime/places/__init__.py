"""Finds places on the chat platforms, and decides who may read them.

`finder.py` resolves names and links to places. `audience.py` has the rule for what an answer may draw on.
`read_checker.py` applies that rule for the console, jobs and approvals, and `details.py` caches titles and topics.
"""
