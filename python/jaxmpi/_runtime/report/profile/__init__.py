"""JAXMPI_PROFILE: where the time of each rank goes."""
