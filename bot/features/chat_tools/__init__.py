"""The tools that read, search and post in chat channels, and the expansion of links to other threads.

Start with `feature.py`. `read_tools.py` and `post_tool.py` define the tools. `reader.py`, `search.py` and
`transcript.py` write their results. The rule for who may read which place is in `bot.runtime.places`.
"""
