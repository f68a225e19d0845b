import sys

from jaxmpi._tools.cli import main

sys.exit(main())
