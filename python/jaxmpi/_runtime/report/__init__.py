"""Words for people: failures, hangs, status and profiles."""
