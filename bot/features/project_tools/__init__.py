"""The tools that work in a session's folder: reading and editing files, the shell, Python, and `create_project`.

Start with `feature.py`. The guards that these tools rely on are in `agent.sandbox` and `agent.projects`.
"""
