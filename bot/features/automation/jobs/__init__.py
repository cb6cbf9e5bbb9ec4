"""Scheduled jobs and reminders, from the config or made in chat.

`scheduler.py` creates a run when a job is due, and `starter.py` starts it. People create jobs with the tools of
`schedule_tool.py` and `remind_tool.py`, and manage them through `controls.py`.
"""
