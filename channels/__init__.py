"""The adapters that connect the bot to each platform: Slack, Matrix, the web chat, the terminal and webhooks.

A channel turns its platform's events into the types of `base.py`, and shows the posts that it is given. It decides no
policy, runs no SQL, and imports none of the other packages. Start with `base.py`; `web.py` is the smallest channel.
"""
