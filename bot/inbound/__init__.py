"""The way in: from an event on a chat platform to a message in a session, or to a command's reply.

An event passes through these stages, in this order:

1. `stored_inbox`: the channel commits the event to the inbox table, and only then acknowledges it.
2. `worker`: one loop for each account reads the inbox and takes each event through the stages below.
3. `parsing`: the text is parsed as a command, such as `!stop`.
4. `ordering`: the event waits for the earlier events of its thread. Stops and decisions skip the queue.
5. `enrichment/`: slow look-ups outside any transaction, such as the sender, attachments and the thread's history.
6. `handler`: one transaction marks the event as handled and applies it. For a chat message, `routing` decides
   what to do, and a module of `actions/` or a command does it.

A mention ends in `actions/requests.py`, which stores it in a session and wakes that session. `agent.turn` then
writes the answer to the outbox, and `bot.outbound` posts it.

The worker has two helpers: `captions` joins a file to the message that follows it, and `missed_changes` finds edits
and deletions that happened while the bot was offline.
"""
