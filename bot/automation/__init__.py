"""Webhook routes, jobs and workflows. Each makes runs, and a run makes requests of sessions."""
