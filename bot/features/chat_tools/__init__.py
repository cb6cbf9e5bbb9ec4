"""The tools that read and post in chat, and the rule for who may hear of what."""
