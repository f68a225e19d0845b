"""Two threads make their calls in another order on each rank, with a long pause between."""

from common import check, report, spread
from energies import check_energy, log_error, start
from matching import staggered

import jaxmpi._runtime.job

jaxmpi._runtime.job.REPORT_SECONDS = 6
x = start()
staggered(check_energy, lambda: check(log_error(spread(x)), (x * x).sum()), pause=9)
report()
