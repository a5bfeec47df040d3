"""Let the server's threads reuse freed memory as the main thread does."""

import ctypes
import platform


def share_one_heap() -> None:
    """Have glibc make no further arena. Call it before any thread starts.

    Another thread's arena unmaps each 64 MiB that falls free, whatever `keep_freed_memory` says.
    A pass at 224 px would then fault its activations in anew for every batch.
    """
    if platform.libc_ver()[0] == "glibc":
        arena_max = -8  # From <malloc.h>.
        ctypes.CDLL(None).mallopt(arena_max, 1)
