"""Context: which part of a session's history the model sees, and how a long history is made to fit its window.

`history` loads the messages, and `window_fit` makes them fit.
"""
