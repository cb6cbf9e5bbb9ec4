"""Services and types that the rest of `bot` shares."""
