"""Looks after stored data over time: backup and restore, retention, erasure, and finishing deletions on disk."""
