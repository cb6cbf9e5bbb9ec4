"""Small helpers that the rest of the agent shares: texts, durations, child processes and the detection of secrets."""
