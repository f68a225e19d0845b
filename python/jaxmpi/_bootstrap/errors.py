class Error(RuntimeError):
    """The base of every error that jaxmpi raises."""
