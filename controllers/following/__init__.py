"""Following goals that arrive while the arm moves."""
