"""One rank's life: how it starts, which backend it gets, and how it ends. Nothing imports JAX."""
