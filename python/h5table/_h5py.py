"""The storage backend for a file that the caller has open in h5py.

Each method implements a method of the store's ``Container`` trait. Nothing is cached, because the
caller may modify the file between calls. Datatypes are passed in ``H5Tencode`` format.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import io
import math
import os
from collections.abc import Sequence
from typing import Any

import h5py
import numpy as np
from h5py import h5, h5a, h5d, h5f, h5fd, h5g, h5i, h5l, h5o, h5p, h5r, h5s, h5t, h5z

from . import plugin
from ._core import decode_name, encode_name, widen_datatype
from ._h5py_references import NULL, copy_attribute, get_address, load_libhdf5, visit_references
from .exceptions import FilterError

Shape = Sequence[int]
Filters = Sequence[tuple[int, bool, Sequence[int], str]]

_DONT_FILTER_PARTIAL_CHUNKS = 2


@functools.cache
def load_plugins() -> None:
    """Registers the hdf5plugin and packed filters with h5py, if they are installed."""
    with contextlib.suppress(ImportError):
        import hdf5plugin  # noqa: F401
    with contextlib.suppress(OSError):
        plugin.register()


def default_chunk_bytes(group: Any) -> int:
    """Half of the file's chunk cache, clamped to between 2 and 8 MiB, as in h5col."""
    cache: int = h5i.get_file_id(group.id).get_access_plist().get_cache()[2]
    return min(max(cache // 2, 2 << 20), 8 << 20)


class Container:
    """The file that contains ``group``."""

    lock = h5py._objects.phil

    def __init__(self, group: Any) -> None:
        self._file = h5i.get_file_id(group.id)
        self._writable = bool(self._file.get_intent() & h5f.ACC_RDWR)
        self.name = os.fsdecode(self._file.name)

    def plain_file(self) -> tuple[str, int, int] | None:
        """The path, device and inode, if HDF5 addresses are byte offsets in a file on disk."""
        is_sec2_driver = self._file.get_access_plist().get_driver() == h5fd.SEC2
        # Some releases of HDF5 omit the user block from chunk addresses.
        has_user_block = self._file.get_create_plist().get_userblock() > 0
        if not is_sec2_driver or has_user_block or not hasattr(h5d.DatasetID, "chunk_iter"):
            return None
        file_stat = os.fstat(self._file.get_vfd_handle())
        return self.name, file_stat.st_dev, file_stat.st_ino

    @property
    def _root(self) -> Any:
        if not self._file.valid:
            raise ValueError("the h5py file is closed")
        return self._file

    def _open(self, path: str) -> Any:
        return h5o.open(self._root, encode_name(path))

    def _open_to_write(self, path: str) -> Any:
        if not self._writable:
            raise PermissionError("h5py opened the file for reading only")
        load_plugins()
        return self._open(path)

    def _flush_for_direct_read(self, dataset: Any) -> bool:
        """Flushes the file. Returns False if ``dataset`` is in an externally linked file."""
        if self._writable:
            h5f.flush(self._file)
        return bool(dataset.fileno == self._file.fileno)

    def kind(self, path: str) -> str | None:
        try:
            object_type = h5i.get_type(self._open(path))
        except KeyError:
            return None
        return (
            "group"
            if object_type == h5i.GROUP
            else "dataset"
            if object_type == h5i.DATASET
            else "other"
        )

    def id(self, path: str) -> int:
        return get_address(self._open(path))

    def children(self, path: str) -> list[tuple[str, int | None]]:
        links: list[tuple[str, int | None]] = []

        def append_link(name: bytes, link: Any) -> None:
            links.append((decode_name(name), link.u if link.type == h5l.TYPE_HARD else None))

        # The proxy for links does not keep its group open.
        group = self._open(path)
        group.links.iterate(append_link, info=True, idx_type=h5.INDEX_NAME)
        return sorted(links)

    def attribute_names(self, path: str) -> list[str]:
        names: list[bytes] = []
        h5a.iterate(self._open(path), names.append)
        return sorted(map(decode_name, names))

    def attribute(self, path: str, name: str) -> tuple[bytes, Shape, Any] | None:
        # By name, since opening the owner would double the cost.
        root, key, owner = self._root, encode_name(name), encode_name(path)
        if not h5a.exists(root, key, obj_name=owner):
            return None
        attribute = h5a.open(root, key, obj_name=owner)
        datatype, shape = attribute.get_type(), attribute.shape
        if shape is None:
            return datatype.encode(), (0,), None
        return datatype.encode(), shape, self._read(datatype, shape, attribute.read)

    def _read(self, datatype: Any, shape: Shape, read: Any) -> Any:
        """Calls ``read(array, mtype)``, and returns the values in the engine's format."""
        is_reference = datatype.get_class() == h5t.REFERENCE
        if _is_variable_length(datatype) and not is_reference:
            array = np.zeros(shape, datatype.dtype)
            if array.size:
                read(array, h5t.py_create(array.dtype))
            return self._export_values(array)
        array = np.zeros(shape, f"V{datatype.get_size()}")
        if array.size:
            read(array, datatype)
        if not is_reference:
            return array.tobytes()
        # Both kinds of reference start with the address of their target.
        addresses = [
            int.from_bytes(element[:8], "little") or None for element in array.ravel().tolist()
        ]
        if not datatype.equal(h5t.STD_REF_OBJ):
            # Each standard reference holds the file open, and h5py has no call to destroy one.
            for _ in filter(None, addresses):
                h5i.dec_ref(self._file)
        return addresses

    def _export_values(self, array: Any) -> Any:
        if not array.dtype.hasobject:
            return array.tobytes()
        if array.dtype.names:
            return [self._export_values(array[name]) for name in array.dtype.names]
        if h5py.check_ref_dtype(array.dtype):
            return [get_address(h5r.dereference(c, self._file)) if c else None for c in array.flat]
        return [
            element if isinstance(element, bytes) else element.tobytes() for element in array.flat
        ]

    def dataset(self, path: str) -> tuple[Any, ...]:
        dataset = self._open(path)
        datatype, is_converted = _get_memory_type(dataset)
        space, plist = dataset.get_space(), dataset.get_create_plist()
        shape, max_shape = space.shape, space.get_simple_extent_dims(True)
        if shape is None:
            shape = max_shape = (0,)
        layout = plist.get_layout()
        chunk = plist.get_chunk() if layout == h5d.CHUNKED else None
        contiguous = layout == h5d.CONTIGUOUS and not plist.get_external_count()
        offset = (
            dataset.get_offset() if contiguous and self._flush_for_direct_read(dataset) else None
        )
        filters = [
            (filter_id, bool(flags & h5z.FLAG_OPTIONAL), parameters, name.decode(errors="replace"))
            for filter_id, flags, parameters, name in map(
                plist.get_filter, range(plist.get_nfilters())
            )
        ]
        has_fill = plist.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED
        return (
            datatype.encode(),
            shape,
            [None if max_length == h5s.UNLIMITED else max_length for max_length in max_shape],
            (chunk, contiguous, offset),
            not is_converted and not (chunk and _has_unfiltered_edge_chunks(plist)),
            filters,
            _read_fill_value(dataset, datatype, plist) if has_fill else None,
        )

    def chunks(self, path: str) -> list[Any] | None:
        dataset = self._open(path)
        max_shape = dataset.get_space().get_simple_extent_dims(True)
        # HDF5 lists wrong coordinates where the only unlimited axis is not the first.
        if max_shape.count(h5s.UNLIMITED) == 1 and max_shape[0] != h5s.UNLIMITED:
            return None
        if not self._flush_for_direct_read(dataset):
            return None
        chunks: list[Any] = []
        dataset.chunk_iter(chunks.append)
        return chunks

    def read_chunk(self, path: str, start: Shape) -> tuple[int, bytes] | None:
        return _read_stored_chunk(self._open(path), tuple(start))

    def read(self, path: str, start: Shape, count: Shape) -> tuple[bytes, Any]:
        load_plugins()
        dataset = self._open(path)

        def read(array: Any, memory_type: Any) -> None:
            dataset.read(*_select_hyperslab(dataset, start, count), array, memory_type)

        datatype, _ = _get_memory_type(dataset)
        return datatype.encode(), self._read(datatype, tuple(count), read)

    def create_group(self, path: str) -> None:
        h5py.Group(self._open_to_write("/")).require_group(encode_name(path))

    def create_dataset(
        self,
        path: str,
        encoded_type: bytes,
        shape: Shape,
        max_shape: Sequence[int | None],
        chunk: Shape | None,
        filters: Filters,
        fill: bytes | None,
    ) -> None:
        root, datatype = self._open_to_write("/"), h5t.decode(encoded_type)
        plist = h5p.create(h5p.DATASET_CREATE)
        plist.set_obj_track_times(False)
        if chunk is not None:
            plist.set_chunk(tuple(chunk))
        for filter_id, optional, parameters, name in filters:
            if not h5z.filter_avail(filter_id):
                raise FilterError(f"h5py has no registered filter {filter_id} {name}".rstrip())
            plist.set_filter(filter_id, int(optional), tuple(parameters))
        if fill is not None and datatype.get_class() == h5t.STRING:
            # h5py takes the fill of any string type as a variable-length string.
            encoding = "utf-8" if datatype.get_cset() == h5t.CSET_UTF8 else "ascii"
            plist.set_fill_value(np.array(fill.rstrip(b"\0"), h5py.string_dtype(encoding)))
        elif fill is not None and datatype.get_class() == h5t.ARRAY:
            raise TypeError(
                "h5py cannot set the fill value of an array type; open the file by its path"
            )
        elif fill is not None:
            plist.set_fill_value(np.frombuffer(fill, datatype.dtype))
        space = _create_dataspace(
            shape, [h5s.UNLIMITED if max_length is None else max_length for max_length in max_shape]
        )
        h5d.create(root, encode_name(path), datatype, space, dcpl=plist, lcpl=_create_link_plist())

    def resize(self, path: str, shape: Shape) -> None:
        self._open_to_write(path).set_extent(tuple(shape))

    def write_chunk(self, path: str, start: Shape, stored: bytes, filter_mask: int) -> None:
        dataset, start = self._open_to_write(path), tuple(start)
        old = (
            _read_stored_chunk(dataset, start)
            if dataset.get_create_plist().get_nfilters()
            else None
        )
        if old is not None and old[0] != filter_mask and len(old[1]) == len(stored):
            # HDF5 keeps the old filter mask unless the size changes.
            dataset.write_direct_chunk(start, old[1] + b"\0", old[0])
        dataset.write_direct_chunk(start, stored, filter_mask)

    def write(self, path: str, start: Shape, count: Shape, values: bytes | list[bytes]) -> None:
        dataset = self._open_to_write(path)
        if math.prod(count):
            array, memory_type = _import_values(_get_memory_type(dataset)[0], count, values)
            dataset.write(*_select_hyperslab(dataset, start, count), array, memory_type)

    def set_attribute(
        self, path: str, name: str, encoded_type: bytes, shape: Shape, values: bytes | list[bytes]
    ) -> None:
        owner, datatype, key = (
            self._open_to_write(path),
            h5t.decode(encoded_type),
            encode_name(name),
        )
        attribute = h5a.open(owner, key) if h5a.exists(owner, key) else None
        if attribute and (attribute.shape != tuple(shape) or attribute.get_type() != datatype):
            attribute = None
            h5a.delete(owner, key)
        attribute = attribute or h5a.create(owner, key, datatype, _create_dataspace(shape, shape))
        if math.prod(shape):
            attribute.write(*_import_values(datatype, shape, values))

    def set_references(self, path: str, name: str, targets: Sequence[str], scalar: bool) -> None:
        references = [h5r.create(self._file, encode_name(target), h5r.OBJECT) for target in targets]
        array = np.array(references[0] if scalar else references, h5py.ref_dtype)
        h5py.AttributeManager(h5py.HLObject(self._open_to_write(path))).create(name, array)

    def copy_attribute(self, source: str, target: str, name: str) -> None:
        with self.lock:
            copy_attribute(self._open(source), self._open_to_write(target), encode_name(name))

    def list_reference_targets(self, path: str) -> list[int]:
        addresses: list[int] = []
        # Skip references that h5py cannot read: it cannot rewrite them either.
        with self.lock, contextlib.suppress(TypeError, OSError):
            visit_references(self._open(path), self._file, addresses.append)
        return addresses

    def redirect_references(self, path: str, old: int, new_path: str | None) -> None:
        new_targets = {old: NULL if new_path is None else encode_name(new_path)}
        with self.lock:
            visit_references(self._open_to_write(path), self._file, new_targets.get)

    def create_link(self, path: str, target: str) -> None:
        root = self._open_to_write("/")
        root.links.create_hard(
            encode_name(path), root, encode_name(target), lcpl=_create_link_plist()
        )

    def delete_attribute(self, path: str, name: str) -> None:
        owner = self._open_to_write(path)
        if h5a.exists(owner, encode_name(name)):
            h5a.delete(owner, encode_name(name))

    def delete(self, path: str) -> None:
        root = self._open_to_write("/")
        _erase_chunks(root, encode_name(path))
        root.unlink(encode_name(path))

    def rename(self, source: str, target: str) -> None:
        root = self._open_to_write("/")
        root.links.move(encode_name(source), root, encode_name(target), lcpl=_create_link_plist())

    def barrier(self) -> None:
        if self._writable:
            h5f.flush(self._file)


def _get_memory_type(dataset: Any) -> tuple[Any, bool]:
    """The type that a dataset's elements are exchanged in, and whether HDF5 must convert to it."""
    datatype = dataset.get_type()
    is_number = datatype.get_class() in (h5t.INTEGER, h5t.FLOAT)
    widened = widen_datatype(datatype.encode()) if is_number else None
    return (datatype, False) if widened is None else (h5t.decode(widened), True)


def _has_unfiltered_edge_chunks(plist: Any) -> bool:
    flags = ctypes.c_uint()
    with Container.lock:
        load_libhdf5().H5Pget_chunk_opts(ctypes.c_int64(plist.id), ctypes.byref(flags))
    return bool(flags.value & _DONT_FILTER_PARTIAL_CHUNKS)


def _erase_chunks(parent: Any, name: bytes) -> None:
    """Overwrites the chunks of the datasets that are reachable only through the link ``name``."""
    if parent.links.get_info(name).type != h5l.TYPE_HARD or h5g.get_objinfo(parent, name).nlink > 1:
        return
    target = h5o.open(parent, name)
    if h5i.get_type(target) == h5i.GROUP:
        for member in list(target):
            _erase_chunks(target, member)
    elif h5i.get_type(target) == h5i.DATASET and _is_chunked(target):
        chunks: list[Any] = []
        target.chunk_iter(chunks.append)
        for chunk in chunks:
            target.write_direct_chunk(chunk.chunk_offset, bytes(chunk.size), chunk.filter_mask)


def _is_chunked(dataset: Any) -> bool:
    is_listable = hasattr(dataset, "chunk_iter") and dataset.rank == 1
    return bool(is_listable and dataset.get_create_plist().get_layout() == h5d.CHUNKED)


def _create_link_plist() -> Any:
    plist = h5p.create(h5p.LINK_CREATE)
    plist.set_create_intermediate_group(True)
    plist.set_char_encoding(h5t.CSET_UTF8)
    return plist


def _create_dataspace(shape: Shape, max_shape: Shape) -> Any:
    return h5s.create_simple(tuple(shape), tuple(max_shape)) if shape else h5s.create(h5s.SCALAR)


def _select_hyperslab(dataset: Any, start: Shape, count: Shape) -> tuple[Any, Any]:
    """The memory and file dataspaces of the hyperslab at ``start`` with shape ``count``."""
    in_file = dataset.get_space()
    if count:
        in_file.select_hyperslab(tuple(start), tuple(count))
    return _create_dataspace(count, count), in_file


def _is_variable_length(datatype: Any) -> bool:
    type_class = datatype.get_class()
    if type_class == h5t.COMPOUND:
        members = map(datatype.get_member_type, range(datatype.get_nmembers()))
        return any(map(_is_variable_length, members))
    if type_class == h5t.ARRAY:
        return _is_variable_length(datatype.get_super())
    return type_class in (h5t.VLEN, h5t.REFERENCE) or (
        type_class == h5t.STRING and datatype.is_variable_str()
    )


def _import_values(datatype: Any, shape: Shape, values: bytes | list[bytes]) -> tuple[Any, Any]:
    """The engine's values as an array and its type in memory."""
    if isinstance(values, bytes):
        return np.frombuffer(values, f"V{datatype.get_size()}").reshape(shape), datatype
    item = h5py.check_vlen_dtype(datatype.dtype)
    array = np.empty(len(values), datatype.dtype)
    for index, element in enumerate(values):
        array[index] = element if item in (str, bytes) else np.frombuffer(element, item)
    return array.reshape(shape), h5t.py_create(array.dtype)


def _has_chunks(dataset: Any) -> bool:
    if not hasattr(dataset, "chunk_iter"):
        return bool(dataset.get_num_chunks())
    chunks: list[Any] = []

    def stop_at_first(chunk: Any) -> bool:
        chunks.append(chunk)
        return True

    dataset.chunk_iter(stop_at_first)
    return bool(chunks)


def _read_stored_chunk(dataset: Any, start: tuple[int, ...]) -> tuple[int, bytes] | None:
    # Until a dataset has a chunk, h5py would size its buffer from an uninitialized value.
    if not _has_chunks(dataset):
        return None
    try:
        chunk: tuple[int, bytes] = dataset.read_direct_chunk(start)
    except (RuntimeError, OSError, ValueError) as error:
        # A lookup by coordinates beforehand would iterate over all chunks.
        if "not allocated" in str(error):
            return None
        raise
    return chunk


def _read_fill_value(dataset: Any, datatype: Any, plist: Any) -> bytes | None:
    """The fill value, as stored."""
    type_class = datatype.get_class()
    if type_class == h5t.STRING:
        text = bytes(h5py.Dataset(dataset).fillvalue)
        return text if datatype.is_variable_str() else text.ljust(datatype.get_size(), b"\0")
    if _is_variable_length(datatype):
        return None
    if type_class in (h5t.INTEGER, h5t.FLOAT, h5t.ENUM):
        element = np.zeros(1, datatype.dtype)
        plist.get_fill_value(element)
        return element.tobytes()
    # h5py converts the fill to a NumPy type, which not every type has. An unwritten element of a
    # dataset with the same creation property list contains the stored bytes.
    plist.remove_filter(h5z.FILTER_ALL)
    plist.set_chunk((1,))
    plist.set_fill_time(h5d.FILL_TIME_IFSET)
    element = np.zeros(1, f"V{datatype.get_size()}")
    with h5py.File(io.BytesIO(), "w") as scratch:
        probe = h5d.create(
            scratch.id, None, datatype.copy(), _create_dataspace((1,), (1,)), dcpl=plist
        )
        probe.read(h5s.ALL, h5s.ALL, element, datatype)
    return element.tobytes()
