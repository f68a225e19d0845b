"""Facts about a compiled program: those that ranks compare, and those that users are told."""
