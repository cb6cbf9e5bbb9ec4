"""The chat commands, the same in every channel."""
