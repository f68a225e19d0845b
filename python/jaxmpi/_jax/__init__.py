"""JAX's side: what follows its import, and the table of changes to the process."""
