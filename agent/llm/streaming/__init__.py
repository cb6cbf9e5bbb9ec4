"""Turns the streamed body of an answer into clean text and tool calls, in spite of the faults of many servers.

`FrameParser` splits the body into frames. Start with `StreamAccumulator`, which uses all the other modules here.
"""
