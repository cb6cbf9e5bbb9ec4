"""The way out: from a row in the outbox to a message on a chat platform.

A turn or a command writes what a thread should show to the outbox. A post then passes through these stages:

1. `publisher`: one loop for each account reads the posts that are due, and handles failed sends.
2. `scheduler`: chooses which posts go out now, within the platform's rate limits.
3. `post_groups`: during a storm, combines several of automation's posts into one message.
4. `delivery`: creates or edits the platform's messages for one post, and never creates one twice. `post_parts`
   converts the post to the channel's type.
5. `thread_opener`: binds a session to the thread that its first post has opened. It also opens DMs.

`activity_indicator` bypasses the outbox. It shows reactions and typing, which may be lost without harm.
"""
