"""The slow look-ups for an event, which run after its acknowledgement and before its transaction."""
