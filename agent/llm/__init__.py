"""Calls to language models.

A model call passes through these layers, and each one adds one concern:

    call_model()     in `agent.turn`: fits the history into the context window
    FallbackModel    retries after a temporary fault, and then tries the fallback models
    ProviderModel    one model on one server: takes a slot, adapts to the server's quirks, and records the usage
    OpenAiClient     sends the HTTP request through the openai SDK

Start with `base.py`, which has the request, the answer and the errors. The folders hold what the layers use:

    apis/        the two wire formats: chat completions and the Responses API
    streaming/   turns the frames of a stream into clean text and tool calls
    errors/      reads a server's error, and decides what it means
    limits/      concurrency limits, timeouts and the circuit breaker
    upstreams/   model servers: their client, their health and their lists of models
"""
