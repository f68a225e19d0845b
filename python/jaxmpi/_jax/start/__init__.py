"""initialize(), the connection to the coordinator, the CPU client and the cache."""
