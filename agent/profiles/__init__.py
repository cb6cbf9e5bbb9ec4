"""Agent profiles: each agent's settings, model and tools (`registry`), and its system prompt (`system_prompt`)."""
