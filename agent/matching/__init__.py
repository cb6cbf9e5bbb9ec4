"""Pure matching of the rules' patterns against places, arguments, files and URLs.

`patterns` has the matching itself. `resources` builds on it the guard that tools consult before they open a file or
request a URL. `agent.permissions.policy` turns the matches into verdicts.
"""
