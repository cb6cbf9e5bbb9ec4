"""Knowledge: folders of documents that the agent can search, configured as `[knowledge.NAME]`.

Start with `KnowledgeBase`. It scans a folder, has each document parsed into chunks, and puts those into a
`KeywordIndex` and, with an embedding model, a `VectorIndex`. A search merges the rankings of the two.
"""
