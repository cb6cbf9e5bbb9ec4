"""Runs: the stored work of one webhook delivery, one of a job's times, or one `!workflow run`.

`worker.py` has the loop that advances them, and `transaction.py` has what can be done to a run.
"""
