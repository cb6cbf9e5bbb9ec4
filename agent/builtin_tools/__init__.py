"""The core's own tools: asking a person or an external agent, reading attachments, searching tools, and the clock.

All other tools come from features.
"""
