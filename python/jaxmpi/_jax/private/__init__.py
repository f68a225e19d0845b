"""JAX's private names, a file for each subject, and what differs between its releases."""
