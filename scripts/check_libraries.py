"""Name the system libraries that video needs and pip cannot bring."""

import ctypes
import sys

PACKAGES = {"libEGL.so.1": "libegl1", "libGL.so.1": "libgl1", "libglib-2.0.so.0": "libglib2.0-0"}

for library, package in PACKAGES.items() if sys.platform == "linux" else ():
    try:
        ctypes.CDLL(library)
    except OSError:
        print(f"{library} is missing. Training works without it, but video needs it: apt install {package}")
