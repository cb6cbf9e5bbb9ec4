"""The console: HTML pages that the server renders from Jinja templates, with no build step.

`routes.py` lists the pages, and `pages.py` has the request object that each page's handler gets.
"""
