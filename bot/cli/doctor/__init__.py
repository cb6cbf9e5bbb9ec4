"""`threadhand doctor`: checks an installation from outside, without disturbing a running bot.

`runner.py` runs the core's checks, which are in this folder, together with those of the features.
"""
