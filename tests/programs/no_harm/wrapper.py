"""Runs a command, and closes its inherited files unless the first argument is empty."""

import subprocess
import sys

sys.exit(subprocess.run(sys.argv[2:], close_fds=bool(sys.argv[1])).returncode)
