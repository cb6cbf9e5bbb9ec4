"""The tools `web_fetch` and `web_search`. Start with `tools.py`.

The `[web]` section and the address guard are in `agent.net`, because other features use them too.
"""
