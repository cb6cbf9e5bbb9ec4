"""Everything that the bot serves over HTTP: login, health probes, the web chat, the JSON API and the console.

Start with `auth.py`, which tells who a request is from, and `registry.py`, through which features add routes and pages.
`bot.app.http_server` puts all routes on one server.
"""
