"""The HTTP server: health, login and the web chat."""
