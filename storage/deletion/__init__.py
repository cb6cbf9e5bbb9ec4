"""Removes a deleted message, text that was edited out, or a deleted file from every row that holds a copy.

`remover.ContentRemover` is the entry point. It changes the message's own rows (`originals`) and the tool results that
quote it (`quotes`). That exposes threads, in which it then cleans what the bot made of the content (`threads`, `posts`,
`memories_and_jobs`). `text_matcher` recognises the content where it was repeated.
"""
