"""The result types of a plan: time series and tables."""

from __future__ import annotations

import os
from typing import Any, Self

from .. import _core, result
from .._optional import require
from ..array_view import ArrayView, Location


class Series(ArrayView):
    """A view whose axes are time, or steady profiles, and locations in the model."""

    def __init__(self, view: _core.ArrayView, *, truncate: bool = False) -> None:
        super().__init__(view.without_zero_ends() if truncate else view)
        # The all-zero steps depend on the spatial selection, so `select` truncates again.
        self._untruncated = view if truncate else None

    def select(self, time: Any = None, spatial: Any = None, **subscripts: Any) -> Self:
        """Replaces the selection of steps or locations. Subscripts index the source dataset."""
        subscripts = {"0": time, "1": spatial, **subscripts}
        view = self._selected(self._untruncated or self._view, subscripts)
        return type(self)(view, truncate=self._untruncated is not None)

    def optimize(self, destination: Location, *, codec: str = "packed") -> Self:
        """The same series on a copy of the dataset that is laid out for repeated queries."""
        view = (self._untruncated or self._view).optimize(os.fspath(destination), codec)
        return type(self)(view, truncate=self._untruncated is not None)

    def plot(self) -> _core.Picture:
        """A hydrograph of up to seven locations."""
        return _core.Picture.hydrograph(self._long_form())

    def _with(self, view: _core.ArrayView) -> Self:
        return type(self)(view)


class Result(result.Result):
    """The table returned by a summary or a query."""

    @property
    def metadata(self) -> dict[str, str]:
        """The source and its fingerprint, the plan, the mesh, the units and the kind of result."""
        return self._rows.schema.metadata

    @property
    def units(self) -> str | None:
        """The unit of the values."""
        return self.metadata.get("units")

    def to_geopandas(self) -> Any:
        """A ``geopandas.GeoDataFrame`` in the model's projection. The result must have geometry."""
        if "geometry" not in self.column_names:
            raise ValueError("this result has no geometry; use summary or cell_polygons")
        geopandas = require("geopandas")
        frame = self.to_pandas()
        frame["geometry"] = geopandas.GeoSeries.from_wkb(frame["geometry"])
        return geopandas.GeoDataFrame(frame, crs=self.metadata.get("projection"))

    def plot(self) -> _core.Picture:
        """A hydrograph of a result over time."""
        return _core.Picture.hydrograph(self._rows)

    def save(self, path: Location) -> None:
        """Writes GeoJSON, (Geo)Parquet, CSV, Arrow or a hydrograph, by the path's extension."""
        _core.save_ras_result(self._rows, os.fspath(path))
