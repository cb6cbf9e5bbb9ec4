"""The tools that belong to the core: asking a person, reading attachments, searching tools, and the clock.

All other tools come from features.
"""
