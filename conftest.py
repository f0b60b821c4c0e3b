"""Limits numerical libraries to one thread. It must run before any of them is imported.

The tests run in parallel processes, and OpenMP's spin waits are very slow on shared cores.
"""

import os

from recsys.environment import SINGLE_CORE_ENVIRONMENT

os.environ.update(SINGLE_CORE_ENVIRONMENT)
