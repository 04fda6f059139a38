"""The Dataset, and how raw arrays and dtkit's own files become one."""
