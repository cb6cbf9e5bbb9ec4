"""The Matrix channel, with end-to-end encryption.

Start with `channel.py`, which runs the connection, and `connection.py`, which builds its parts. Events come in through
`sync.py`, `event_reader.py` and `events.py`. Posts go out through `sender.py` and `render.py`. `device.py` wraps
matrix-nio, which does the cryptography.
"""
