"""What an event can do to the stored state. All of it runs in the transaction that marks the event as handled.

Start with `requests`, which takes a mention to its session. `prompt_replies` takes an approval to the turn that waits
for it. `bot.inbound.handler` chooses the action.
"""
