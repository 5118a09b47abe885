"""Dynamic programming: on finite sets, on grids and on bases."""
