"""`python -m benchmarks NAME ...`. Imported by name, a benchmark can send functions to workers."""

import importlib
import sys

for name in sys.argv[1:]:
    importlib.import_module(f"benchmarks.{name}").main()
