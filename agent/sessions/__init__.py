"""Writing to a session inside a transaction: its posts and audit events (`writer`), and new messages (`steering`)."""
