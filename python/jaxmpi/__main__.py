import sys

from jaxmpi.cli import main

sys.exit(main())
