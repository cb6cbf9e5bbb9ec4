"""Puts the bot together. `application` starts and stops it, and `features` lists what is plugged in."""
