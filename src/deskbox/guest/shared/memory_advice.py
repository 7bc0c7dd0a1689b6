"""Telling programs that read the machine's memory from sysinfo(2), which cannot be covered, how much to take."""

import resource


def advise(memory_mb: int) -> None:
    """Sets `ulimit -m`. Linux ignores it, but sort and GCC size their buffers by it, and sort takes nearly all."""
    soft, hard = resource.getrlimit(resource.RLIMIT_RSS)
    if memory_mb and soft == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_RSS, (min(memory_mb << 19, 1 << 62), hard))
