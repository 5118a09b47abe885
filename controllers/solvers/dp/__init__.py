"""Dynamic programming on a grid over states."""
