"""The application, which joins `channels`, `agent` and `storage`.

`bot.app` builds the parts. A message comes in through `bot.inbound`, and its answer leaves through `bot.outbound`.
Each optional capability is one folder in `bot.features`.
"""
