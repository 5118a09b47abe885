"""Policies learned, and judged, from recorded episodes."""
