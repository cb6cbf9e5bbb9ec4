"""Model servers, which the config calls upstreams. Start with `Upstream`, which holds the state of one server."""
