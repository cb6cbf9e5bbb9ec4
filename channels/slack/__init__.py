"""The Slack channel, over Socket Mode or signed HTTP.

Start with `channel.py`. Events come in through `receiver.py`, `events.py` and `messages.py`, and `backfill.py` fetches
the ones that were missed. Posts go out through `sender.py` and `blocks.py`. Every request to Slack's Web API passes
through `api.py`.
"""
