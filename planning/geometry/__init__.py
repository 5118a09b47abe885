"""The compiled core of `CollisionChecker`: convex shapes, the spheres that cover them, and sweeps between poses."""
