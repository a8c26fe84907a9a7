"""What needs no device: errors, dtypes, locks, and the operating system's limits."""

import time

IMPORTED_NS = time.time_ns()
"""When this process began to import hal. Source that is newer may not be what it runs."""

from hal.base.boundary import ErrorBoundary, blaming
from hal.base.caching import cached_property
from hal.base.dtypes import *
from hal.base.errors import *
from hal.base.locks import Lock
from hal.base.numbers import as_numbers, has_no_dtype
from hal.base.paging import page_out
from hal.base.random_keys import KEY
