"""Exports a session as a file.

Start with `feature.py`, and then `export.py`. `loader.py` reads a `SessionTranscript`, `redaction.py` removes what the
reader may not see, and each format (`markdown.py`, `fine_tuning.py`, `atif.py`) is a pure function of the result.
"""
