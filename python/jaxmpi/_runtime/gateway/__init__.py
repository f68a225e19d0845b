"""Closes JAX's coordinator to other users, on any release of JAX.

The coordinator listens on a socket that has no name, and `server` on its port. gRPC takes that for
an HTTP proxy, whose password is the job's key. `process` starts the server beside process 0, and
`keys` gets the key to the other processes. `probe` lets those notice if it goes away early.
"""
