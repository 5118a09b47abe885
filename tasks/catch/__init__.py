"""Catching a ball in a cup at the tool."""
