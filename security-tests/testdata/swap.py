"""Exchanges two names as fast as it can, for two minutes at most."""

import ctypes
import sys
import time

AT_FDCWD, RENAME_EXCHANGE = -100, 2
first, second = (name.encode() for name in sys.argv[1:])
rename = ctypes.CDLL(None).renameat2
print("swapping", flush=True)
end = time.monotonic() + 120
while time.monotonic() < end:
    rename(AT_FDCWD, first, AT_FDCWD, second, RENAME_EXCHANGE)
