"""The agent: sessions, models, tools, permissions and the turn. It knows nothing about chat platforms.

Start reading at `agent.turn.machine`, which holds the life of a turn.
"""
