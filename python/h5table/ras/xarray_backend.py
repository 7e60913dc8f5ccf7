"""Opens HEC-RAS results lazily: ``xarray.open_dataset(path, engine="h5table")``."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import xarray
from xarray.backends import BackendArray, BackendEntrypoint
from xarray.core import indexing

from .. import ras
from ..array_values import xarray_coordinates
from ..array_view import NumpyIndexer
from ..exceptions import NotFoundError
from ..result import name_list


class _LazySeries(BackendArray):  # type: ignore[misc]
    def __init__(self, series: ras.Series) -> None:
        self._indexer = NumpyIndexer(series)
        self.shape, self.dtype = series.shape, series.dtype

    def __getitem__(self, key: Any) -> Any:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(
            key, self.shape, support, self._indexer.__getitem__
        )


def _make_lazy_variable(series: ras.Series) -> Any:
    data = indexing.LazilyIndexedArray(_LazySeries(series))
    encoding = {"preferred_chunks": dict(zip(series.dims, series.chunks, strict=True))}
    return xarray.Variable(series.dims, data, series.metadata, encoding)


class RasBackend(BackendEntrypoint):  # type: ignore[misc]
    """One mesh's stored time series, with times, cell centres and units."""

    description = "Open HEC-RAS 2D results lazily"

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        mesh: str | None = None,
        include_ghost_cells: bool = False,
    ) -> Any:
        is_plan = isinstance(filename_or_obj, ras.Plan)
        plan = filename_or_obj if is_plan else ras.open(filename_or_obj)
        dropped = name_list(drop_variables) or []
        variables, coordinates = {}, {}
        for name in plan.variables(mesh):
            if name not in dropped:
                series = plan.timeseries(mesh, name, include_ghost_cells=include_ghost_cells)
                variables[name] = _make_lazy_variable(series)
                coordinates.update(xarray_coordinates(series._frame))
        if "cell_id" in coordinates:
            # A pruned file has series but no geometry.
            with suppress(NotFoundError):
                centres = plan.cell_centres(mesh)
                ghost_padding = (0, len(coordinates["cell_id"][1]) - len(centres))
                for axis, values in centres.read(["x", "y"], masked=False).items():
                    coordinates[axis] = (
                        "cell_id",
                        np.pad(values, ghost_padding, constant_values=np.nan),
                    )
        metadata = {"plan": plan.name, "version": plan.version, "crs_wkt": plan.projection}
        attributes = {name: value for name, value in metadata.items() if value is not None}
        return xarray.Dataset(variables, coordinates, attributes).drop_vars(
            dropped, errors="ignore"
        )

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        is_path = isinstance(filename_or_obj, str | os.PathLike)
        return is_path and bool(re.search(r"\.p\d+\.hdf$", str(filename_or_obj), re.IGNORECASE))
