"""The HDF5 filter plugin, with which other programs read and write ``packed`` datasets.

``python -m h5table.plugin`` prints the directory to list in ``HDF5_PLUGIN_PATH``.
"""

import os
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from ._optional import require

__all__ = ["FILTER_ID", "directory", "options", "register"]

#: The packed codec's HDF5 filter id.
FILTER_ID = 48053


def directory() -> str:
    """The directory that contains the plugin."""
    return str(Path(__file__).with_name("plugins"))


def register() -> None:
    """Registers the packed filter with h5py, and so with h5col, in this process."""
    h5py = require("h5py")
    if h5py.h5z.filter_avail(FILTER_ID):
        return
    # Prepend, because libhdf5 may stop searching at a directory that does not exist.
    h5py.h5pl.prepend(os.fsencode(directory()))
    if not h5py.h5z.filter_avail(FILTER_ID):
        raise OSError(f"h5py could not load the packed filter from {directory()}")


def options(dtype: npt.DTypeLike) -> dict[str, Any]:
    """Keywords for h5py's ``create_dataset`` that make a packed dataset of this type."""
    register()
    dtype = np.dtype(dtype)
    opaque_class = 3
    is_native_scalar = dtype == dtype.newbyteorder("<") and dtype.itemsize <= 8
    type_class = (
        {"b": 0, "u": 0, "i": 1, "f": 2}.get(dtype.kind, opaque_class)
        if is_native_scalar
        else opaque_class
    )
    return {"compression": FILTER_ID, "compression_opts": (type_class, dtype.itemsize)}


if __name__ == "__main__":
    print(directory())
