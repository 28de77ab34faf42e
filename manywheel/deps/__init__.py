"""The dependency model: where each library that a wheel needs comes from, and which tags it satisfies.

repair, check, show and preflight all use it. Start with `resolve.resolve`.
"""
