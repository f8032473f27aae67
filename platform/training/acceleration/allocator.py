"""Configures malloc so that a CPU step reuses the memory that the previous step freed."""

import ctypes
import functools

import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@functools.cache
def retain_freed_memory() -> None:
    """Stop glibc from returning large blocks to the kernel, which would zero their pages on reuse."""
    if platform.libc_ver()[0] == "glibc":
        for threshold in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(threshold, 2**31 - 1)
