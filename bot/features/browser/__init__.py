"""The browser: a real Chromium that the model drives through the tool `browser`.

Start with the tool. It takes a session's `BrowserProcess` from the `BrowserPool`, and sends that process the commands
of the protocol. The driver is the program at the other end: it runs Playwright, and has none of the bot's secrets.
"""
