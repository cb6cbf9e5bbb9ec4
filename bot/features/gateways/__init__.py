"""The gateways feature: serves an agent to clients of other protocols (A2A, OpenAI chat completions and MCP).

The config calls a gateway a front. Each `*_server.py` speaks one protocol, and all of them work through
`GatewayService` in `service.py`, which is the place to start reading.
"""
