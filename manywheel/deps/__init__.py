"""The dependency model: where each library that a wheel needs comes from, and which tag is true of it.

repair, check, show and preflight all use it. Start with `graph.resolve`.
"""
