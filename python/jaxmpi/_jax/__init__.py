"""All that knows JAX's private names: the import hook, the patches and the program rewrites."""
