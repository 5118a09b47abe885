"""From a robot file and its settings to a `Robot`, and from that to bytes and back."""
