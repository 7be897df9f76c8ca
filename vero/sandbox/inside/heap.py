"""Readies the warm interpreter's memory to be shared. Most of a fork's cost is copying the pages it writes to."""

import ctypes
import gc

_SIZES = (*range(4096, 1024, -512), *range(1024, 0, -16))
_STRETCH = 12_000
"""So many bytes of blocks side by side are taken to be new memory."""
_MOST_BYTES = 400_000


def settle() -> None:
    """Fills the gaps that importing left, so that a fork's new objects share a few pages of their own."""
    gc.collect()
    gc.freeze()
    for name, largest in (("PyObject_Malloc", 512), ("PyMem_RawMalloc", max(_SIZES))):
        allocate = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.c_size_t)((name, ctypes.pythonapi))
        for size in (size for size in _SIZES if size <= largest):
            stretch = last = 0
            for _ in range(_MOST_BYTES // size):
                block = allocate(size)
                stretch, last = stretch + size if 0 < block - last <= size + 16 else 0, block
                if stretch > (_STRETCH if largest == 512 else 4 * size):
                    break
