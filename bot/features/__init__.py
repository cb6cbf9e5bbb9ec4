"""The optional capabilities, one in each folder. A folder's `feature.py` shows all that the feature adds to the bot.

No feature imports another, and only `bot.app.features` imports a feature.
"""
