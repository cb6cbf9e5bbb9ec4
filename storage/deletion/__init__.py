"""Removes a deleted message, edited words or a deleted file from every row that holds a copy."""
