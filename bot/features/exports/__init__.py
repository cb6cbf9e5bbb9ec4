"""Exports a session as a file. One loader reads the session, and each format is a pure function of the result."""
