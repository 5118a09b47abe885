"""Policies learned, and evaluated, from recorded episodes."""
