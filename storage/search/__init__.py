"""Full-text search over messages and memories, which works alike on SQLite and PostgreSQL."""
