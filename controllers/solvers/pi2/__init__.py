"""PI², policy improvement with path integrals, and the movement primitives whose weights it learns."""
