"""The browser: a real Chromium that the model drives through the tool `browser`.

Start with `tools.py`. The tool takes a session's `BrowserProcess` from the `BrowserPool`, and sends it the commands in
`protocol.py`. `driver/` is the program at the other end, which runs Playwright and has none of the bot's secrets.
"""
