"""The folders that tools work in: a project's, or a session's scratch folder."""
