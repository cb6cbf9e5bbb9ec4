"""Webhook routes, which turn an HTTP request into a run.

A delivery passes `endpoint.py` (verify), `receiver.py` (store), `starter.py` (render and start) and, if its route has
one, `callbacks.py`.
"""
