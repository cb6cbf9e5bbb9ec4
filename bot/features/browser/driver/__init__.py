"""The driver: a separate program for each browser, which controls Chromium through Playwright.

Start with `main.py`. The bot never imports this folder; it talks to the driver through `protocol.py`.
"""
