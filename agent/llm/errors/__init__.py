"""The errors of model servers.

`server_errors.py` has what the client raises, and `classification.py` turns that into a `ModelError`.
"""
