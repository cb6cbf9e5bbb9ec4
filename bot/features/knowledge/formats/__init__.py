"""One parser for each kind of document. Each module has a function `read` that yields `DocumentParts`.

A module is imported by the name of its kind, and only when such a document is parsed.
"""
