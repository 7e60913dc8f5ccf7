"""Declares the HDF5 filters of a column."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, overload

from .exceptions import FilterError

_DEFLATE, _SHUFFLE, _FLETCHER32 = 1, 2, 3


@dataclass(frozen=True)
class Filter:
    """One filter: its registered number and its parameters."""

    plugin_id: int
    cd_values: tuple[int, ...] = ()
    optional: bool = False
    name: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "cd_values", tuple(map(int, self.cd_values)))

    @property
    def flags(self) -> int:
        """HDF5's flags: 1 if a chunk may skip the filter."""
        return int(self.optional)


def Deflate(level: int = 4) -> Filter:
    """Deflate, also called gzip, at a level from 0 to 9."""
    if level not in range(10):
        raise FilterError(f"the deflate level must be from 0 to 9, not {level!r}")
    return Filter(_DEFLATE, (level,), name="deflate")


def Shuffle() -> Filter:
    """The byte shuffle, which goes before a compressor."""
    return Filter(_SHUFFLE, name="shuffle")


def Fletcher32() -> Filter:
    """A checksum, which goes last."""
    return Filter(_FLETCHER32, name="fletcher32")


def from_hdf5plugin(obj: Any) -> Filter:
    """The filter that an object such as ``hdf5plugin.Zstd()`` describes."""
    if not hasattr(obj, "filter_id") or not hasattr(obj, "filter_options"):
        raise FilterError(f"{obj!r} is neither a Filter nor an hdf5plugin filter")
    return Filter(obj.filter_id, obj.filter_options, name=type(obj).__name__.lower())


class FilterPipeline(Sequence[Filter]):
    """Filters, in the order in which a write applies them. It also takes hdf5plugin's."""

    def __init__(self, filters: Iterable[Any] = ()) -> None:
        self._filters = tuple(
            entry if isinstance(entry, Filter) else from_hdf5plugin(entry) for entry in filters
        )

    @overload
    def __getitem__(self, index: int) -> Filter: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Filter]: ...
    def __getitem__(self, index: int | slice) -> Filter | Sequence[Filter]:
        return self._filters[index]

    def __len__(self) -> int:
        return len(self._filters)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FilterPipeline) and self._filters == other._filters

    def __hash__(self) -> int:
        return hash(self._filters)

    def __repr__(self) -> str:
        return f"FilterPipeline({list(self._filters)!r})"

    def apply(self, dcpl: Any) -> None:
        """Adds the filters to an h5py dataset creation property list."""
        for entry in self:
            dcpl.set_filter(entry.plugin_id, entry.flags, entry.cd_values)

    def to_h5py_kwargs(self) -> dict[str, Any]:
        """Keywords for h5py's ``create_dataset``, which has its own order and one compressor."""
        keywords: dict[str, Any] = {}
        for entry in self:
            if entry.plugin_id == _SHUFFLE:
                keywords["shuffle"] = True
            elif entry.plugin_id == _FLETCHER32:
                keywords["fletcher32"] = True
            elif "compression" in keywords:
                raise FilterError("h5py's keywords cannot name two compressors")
            elif entry.plugin_id == _DEFLATE:
                level = entry.cd_values[0] if entry.cd_values else 4
                keywords.update(compression="gzip", compression_opts=level)
            else:
                keywords.update(compression=entry.plugin_id, compression_opts=entry.cd_values)
        return keywords
