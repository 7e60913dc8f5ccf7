"""Finds, changes and copies the references in a file that the caller has open in h5py."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Iterator
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5g, h5i, h5p, h5r, h5s, h5t

#: Receives the address of a reference's target. Returns the path of a new target, `NULL`, or None.
Visitor = Callable[[int], bytes | None]
NULL = b""

_STANDARD_REFERENCE_BYTES = 64
_ELEMENTS_PER_READ = 1 << 16


@functools.cache
def load_libhdf5() -> ctypes.PyDLL:
    """h5py's own libhdf5, for the few functions that h5py does not bind."""
    return ctypes.PyDLL(h5p.__file__)


def get_address(identifier: Any) -> int:
    """The address of an open object. Unlike ``h5o.get_info``, this reads no chunk index."""
    low, high = h5g.get_objinfo(identifier).objno
    return int(low + (high << 32))


def _is_standard_reference(datatype: Any) -> bool:
    is_reference = datatype.get_class() == h5t.REFERENCE
    return bool(is_reference and datatype.get_size() == _STANDARD_REFERENCE_BYTES)


def _iterate_buffers(references: Any) -> Iterator[Any]:
    """Each standard reference that is not null, as a C buffer."""
    for index in range(references.size):
        buffer_type = ctypes.c_char * _STANDARD_REFERENCE_BYTES
        buffer = buffer_type.from_buffer(references, index * _STANDARD_REFERENCE_BYTES)
        if any(buffer.raw):
            yield buffer


def _visit_standard_references(references: Any, file: Any, visit: Visitor) -> bool:
    library, is_changed = load_libhdf5(), False
    for buffer in _iterate_buffers(references):
        # A standard reference starts with the address of its target.
        if (path := visit(int.from_bytes(buffer.raw[:8], "little"))) is not None:
            library.H5Rdestroy(buffer)
            ctypes.memset(buffer, 0, len(buffer))
            if path != NULL:
                library.H5Rcreate_object(ctypes.c_int64(file.id), path, ctypes.c_int64(0), buffer)
            is_changed = True
    return is_changed


def _visit_array(array: Any, file: Any, visit: Visitor) -> bool:
    """Visits the ``h5py.Reference`` objects at any depth. Returns whether any was replaced."""
    if array.dtype.names:
        changes = [_visit_array(array[name], file, visit) for name in array.dtype.names]
        return any(changes)
    is_changed = False
    for index in np.ndindex(array.shape) if array.dtype.hasobject else ():
        element = array[index]
        if isinstance(element, np.ndarray):
            is_changed |= _visit_array(element, file, visit)
        elif isinstance(element, h5py.Reference) and element:
            try:
                address = get_address(h5r.dereference(element, file))
            except (KeyError, ValueError, RuntimeError, OSError):
                continue
            if (path := visit(address)) is not None:
                array[index], is_changed = _retarget_reference(element, file, path), True
    return is_changed


def _retarget_reference(old: Any, file: Any, path: bytes) -> Any:
    if not isinstance(old, h5py.RegionReference):
        return h5py.Reference() if path == NULL else h5r.create(file, path, h5r.OBJECT)
    if path == NULL or h5g.get_objinfo(file, path).type != h5g.DATASET:
        return h5py.RegionReference()
    return h5r.create(file, path, h5r.DATASET_REGION, h5r.get_region(old, file))


def _read_modify_write(
    datatype: Any,
    shape: tuple[int, ...],
    read: Callable[[Any, Any], None],
    write: Callable[[Any, Any], None],
    should_write: Callable[[Any], bool],
) -> None:
    """Reads elements, and writes them if ``should_write``, which may also change them."""
    is_standard = _is_standard_reference(datatype)
    if is_standard or not _needs_conversion(datatype):
        array, memory_type = np.zeros(shape, f"V{datatype.get_size()}"), datatype
    else:
        array, memory_type = np.zeros(shape, datatype.dtype), h5t.py_create(datatype.dtype)
    if array.size:
        read(array, memory_type)
        try:
            if should_write(array):
                write(array, memory_type)
        finally:
            for buffer in _iterate_buffers(array) if is_standard else ():
                load_libhdf5().H5Rdestroy(buffer)


def _needs_conversion(datatype: Any) -> bool:
    try:
        return bool(datatype.dtype.hasobject)
    except (TypeError, ValueError):
        return False


def _open_attributes(owner: Any) -> Iterator[Any]:
    names: list[bytes] = []
    h5a.iterate(owner, names.append)
    return (h5a.open(owner, name) for name in names)


def visit_references(owner: Any, file: Any, visit: Visitor) -> None:
    """Calls ``visit`` on each reference in an object's attributes and elements."""

    def visit_values(datatype: Any, shape: Any, read: Any, write: Any) -> None:
        visit_array = (
            _visit_standard_references if _is_standard_reference(datatype) else _visit_array
        )
        _read_modify_write(
            datatype, shape, read, write, lambda array: visit_array(array, file, visit)
        )

    for attribute in _open_attributes(owner):
        datatype = attribute.get_type()
        if attribute.shape is not None and datatype.detect_class(h5t.REFERENCE):
            visit_values(datatype, attribute.shape, attribute.read, attribute.write)
    if h5i.get_type(owner) != h5i.DATASET or not owner.get_type().detect_class(h5t.REFERENCE):
        return
    for shape, spaces in _iterate_slabs(owner):
        read, write = (functools.partial(call, *spaces) for call in (owner.read, owner.write))
        visit_values(owner.get_type(), shape, read, write)


def _iterate_slabs(dataset: Any) -> Iterator[tuple[tuple[int, ...], tuple[Any, Any]]]:
    """The shape of each slab of rows, with its dataspaces in memory and in the file."""
    if dataset.shape == ():
        yield (), (h5s.ALL, h5s.ALL)
    if not dataset.shape or 0 in dataset.shape:
        return
    row_count, *row_shape = dataset.shape
    step = max(_ELEMENTS_PER_READ // int(np.prod(row_shape)), 1)
    for row in range(0, row_count, step):
        shape, file_space = (min(step, row_count - row), *row_shape), dataset.get_space()
        file_space.select_hyperslab((row, *[0] * len(row_shape)), shape)
        yield shape, (h5s.create_simple(shape), file_space)


def copy_attribute(source: Any, target: Any, name: bytes) -> None:
    """Copies the attribute ``name`` from ``source`` to ``target``, with its type and dataspace."""
    if not h5a.exists(source, name):
        return
    attribute = h5a.open(source, name)
    if h5a.exists(target, name):
        h5a.delete(target, name)
    copy = h5a.create(target, name, attribute.get_type(), attribute.get_space())
    if attribute.shape is not None:
        _read_modify_write(
            attribute.get_type(), attribute.shape, attribute.read, copy.write, lambda _: True
        )
