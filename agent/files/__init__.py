"""Reads files from people and tools, and turns them into text or images that a model can take.

Start with `FileReader`.
"""
