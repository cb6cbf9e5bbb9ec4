"""The slow look-ups for an event, which run after its acknowledgement and before its transaction.

Start with `enricher`. For a chat message it calls `content_builder`, which uses `downloads` and `audio`.
"""
