"""Memory: facts that the agent keeps between conversations, and the search of earlier conversations.

Start reading at `feature`.
"""
