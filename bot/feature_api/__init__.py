"""The interface between the core and the features. Start with `feature.Feature`.

A feature takes services from `core.CoreServices`, and adds its tools, commands and pages to
`registry.FeatureRegistry`. This interface is internal, and may change in any release.
The public API is `bot.extending`.
"""
