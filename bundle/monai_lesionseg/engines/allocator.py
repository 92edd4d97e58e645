"""Keep freed memory in the process, so that each large tensor does not fault its pages in anew."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.


def keep_freed_memory(megabytes: int) -> None:
    """Let glibc reuse blocks of up to this size. Other C libraries are left alone."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, megabytes << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * megabytes << 20)
