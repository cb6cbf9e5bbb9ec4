"""The MCP feature: gives agents the tools of Model Context Protocol servers.

`client` connects to a server and calls its tools. `oauth` adds servers to which each person signs in. `importer` copies
servers from another program's JSON file into the config.
"""
