"""Work that the bot does without being spoken to: webhook routes, scheduled jobs and workflows.

All three create runs. A run is a stored row that sends requests to sessions, waits for their turns and posts the
result. Start reading at `feature.py`, and then `runs/worker.py`.
"""
