"""Logs, their schema, policies and context encoding. Input is validated once, in this package."""
