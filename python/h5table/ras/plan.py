"""One HEC-RAS file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _core
from .._optional import require
from ..array_values import Array
from ..array_view import BATCH_BYTES
from .results import Result, Series

# A step index, "max" for each cell's peak, or None for every step.
Time = int | Literal["max"] | None


def _to_coordinate_pairs(points: Any) -> list[list[float]]:
    """Converts one (x, y) pair, a sequence of pairs, or a Shapely point or line."""
    pairs = np.asarray(getattr(points, "coords", points), float)
    if pairs.size and (pairs.ndim > 2 or pairs.shape[-1:] != (2,)):
        raise ValueError(f"expected pairs of x and y, got shape {pairs.shape}")
    return list(pairs.reshape(-1, 2).tolist())


def _build_settings(
    time: Time, mesh: str | None, wet_depth: float | None = None, interpolate: bool = False
) -> _core.Settings:
    return "all" if time is None else str(time), mesh, wet_depth, interpolate


class Plan:
    """A plan's results. It is picklable and has no file handle. Reads fail if the file changes.

    Where ``mesh`` is None, a series uses the only mesh, and a summary or a query uses all meshes.
    A cell is wet where it is deeper than ``wet_depth``, by default a millimetre.
    """

    def __init__(self, plan: _core.Plan) -> None:
        self._plan = plan

    @property
    def name(self) -> str:
        """The plan's name, or else the file's."""
        return self._plan.name

    @property
    def version(self) -> str | None:
        """The HEC-RAS release that wrote the file."""
        return self._plan.version()

    @property
    def projection(self) -> str | None:
        """The coordinate system, as ESRI well-known text."""
        return self._plan.projection()

    @property
    def length_unit(self) -> str | None:
        """The model's unit of length, "m" or "ft"."""
        return self._plan.length_unit()

    @property
    def unit_conflicts(self) -> list[str]:
        """A message for each flag or attribute in the file that contradicts `length_unit`."""
        return self._plan.unit_conflicts()

    @property
    def meshes(self) -> list[str]:
        """The names of the 2D flow areas."""
        return list(self.cell_counts)

    @property
    def cell_counts(self) -> dict[str, int | None]:
        """The number of real cells in each mesh."""
        return dict(self._plan.cell_counts)

    @property
    def timestamps(self) -> NDArray[np.datetime64]:
        """The model time of each output step."""
        return np.array(self._plan.timestamps(), "datetime64[ms]")

    def variables(self, mesh: str | None = None) -> list[str]:
        """The time series that are stored for a mesh."""
        return self._plan.variables(mesh)

    def summaries(self, mesh: str | None = None) -> list[str]:
        """The native summaries that are stored for a mesh."""
        return self._plan.summaries(mesh)

    def catalog(self) -> Result:
        """A row for each stored result, with its units and shape."""
        return Result(self._plan.catalog())

    def timeseries(
        self,
        mesh: str | None,
        variable: str,
        *,
        truncate: bool = False,
        include_ghost_cells: bool = False,
        time: Any = None,
        spatial: Any = None,
    ) -> Series:
        """A lazy view of a variable. Depth, cell velocity and face flow are derived if not stored.

        ``truncate`` drops the leading and trailing steps that are zero throughout the selection.
        """
        view = self._plan.timeseries(mesh, variable, include_ghost_cells)
        for axis, key in enumerate((time, spatial)):
            view = view if key is None else view.select(axis, key)
        return Series(view, truncate=truncate)

    def read_timeseries(self, mesh: str | None, variable: str, **options: Any) -> Any:
        """`timeseries`, read eagerly into an ``xarray.DataArray``."""
        return self.timeseries(mesh, variable, **options).to_xarray()

    def iter_timeseries(
        self,
        mesh: str | None,
        variable: str,
        *,
        batch_size: int | None = None,
        max_chunk_bytes: int = BATCH_BYTES,
        **options: Any,
    ) -> Iterator[Array]:
        """`timeseries` in batches, which contain every selected step exactly once."""
        series = self.timeseries(mesh, variable, truncate=False, **options)
        return series.iter_batches(batch_size, max_chunk_bytes)

    def to_xarray(self, mesh: str | None = None, *, include_ghost_cells: bool = False) -> Any:
        """All of a mesh's stored series as a lazy ``xarray.Dataset``."""
        xarray = require("xarray")
        from .xarray_backend import RasBackend

        return xarray.open_dataset(
            self, engine=RasBackend, mesh=mesh, include_ghost_cells=include_ghost_cells
        )

    def reference_lines(self, variable: str = "Flow") -> Series:
        """A variable that was recorded along the reference lines."""
        return Series(self._plan.reference_lines(variable))

    def reference_points(self, variable: str = "Water Surface") -> Series:
        """A variable that was recorded at the reference points."""
        return Series(self._plan.reference_points(variable))

    def cross_sections(self, variable: str = "Water Surface") -> Series:
        """A steady result, by profile and cross section."""
        return Series(self._plan.cross_sections(variable))

    def summary_values(
        self, variable: str, *, mesh: str | None = None, include_ghost_cells: bool = False
    ) -> Result:
        """A summary that HEC-RAS computed as it ran, without geometry."""
        return Result(self._plan.summary(variable, mesh, include_ghost_cells, None))

    def summary(
        self,
        variable: str,
        *,
        mesh: str | None = None,
        include_ghost_cells: bool = False,
        polygons: bool = False,
    ) -> Result:
        """`summary_values` with face lines, and cell centres or polygons."""
        return Result(self._plan.summary(variable, mesh, include_ghost_cells, polygons))

    def probe(
        self,
        points: ArrayLike,
        variable: str = "wse",
        time: Time = -1,
        *,
        interpolate: bool = False,
        mesh: str | None = None,
        wet_depth: float | None = None,
    ) -> Result:
        """Values at points. They are missing outside the mesh, as is a dry cell's water surface.

        ``variable`` is wse, depth, velocity, velocity_x, velocity_y, or a stored cell variable.
        """
        settings = _build_settings(time, mesh, wet_depth, interpolate)
        return Result(self._plan.probe(_to_coordinate_pairs(points), variable, settings))

    def profile(
        self,
        line: ArrayLike,
        variable: str = "wse",
        time: Time = -1,
        *,
        n_points: int | None = None,
        spacing: float | None = None,
        interpolate: bool = False,
        mesh: str | None = None,
        wet_depth: float | None = None,
    ) -> Result:
        """`probe` at evenly spaced stations along a polyline, both ends included."""
        settings = _build_settings(time, mesh, wet_depth, interpolate)
        return Result(
            self._plan.profile(_to_coordinate_pairs(line), variable, n_points, spacing, settings)
        )

    def profile_across_flow(
        self,
        point: Sequence[float],
        time: Time = -1,
        *,
        min_velocity: float = 0.0,
        mesh: str | None = None,
        wet_depth: float | None = None,
    ) -> Result:
        """The wet cells at right angles to the flow at ``point``, from left bank to right."""
        (seed,) = _to_coordinate_pairs(point)
        settings = _build_settings(time, mesh, wet_depth)
        return Result(self._plan.profile_across_flow(seed, min_velocity, settings))

    def flow_across(
        self, line: ArrayLike, time: int | None = None, *, mesh: str | None = None
    ) -> Result:
        """Discharge across a polyline. It is positive for a line from left bank to right."""
        return Result(
            self._plan.flow_across(_to_coordinate_pairs(line), _build_settings(time, mesh))
        )

    def flooded_area(
        self, time: Time = None, *, mesh: str | None = None, wet_depth: float | None = None
    ) -> Result:
        """The total area of the wet cells, in the model's unit squared."""
        return Result(self._plan.flooded_area(_build_settings(time, mesh, wet_depth)))

    def velocity_vectors(
        self, time: Time = -1, *, mesh: str | None = None, wet_depth: float | None = None
    ) -> Result:
        """The velocity at the centre of each wet cell."""
        return Result(self._plan.velocity_vectors(_build_settings(time, mesh, wet_depth)))

    def cell_centres(self, mesh: str | None = None) -> Result:
        """The x and y of each real cell."""
        return Result(self._plan.cell_centres(mesh))

    def cell_polygons(
        self,
        variables: str | Sequence[str] = (),
        time: Time = "max",
        *,
        mesh: str | None = None,
        wet_depth: float | None = None,
    ) -> Result:
        """The real cells as polygons, with a column for each of the ``variables``."""
        names = [variables] if isinstance(variables, str) else list(variables)
        return Result(self._plan.cell_polygons(names, _build_settings(time, mesh, wet_depth)))

    def flood_map(
        self,
        variable: str = "depth",
        time: Time = "max",
        *,
        mesh: str | None = None,
        wet_depth: float | None = None,
    ) -> _core.Picture:
        """A map of the cells, with the wet ones coloured by ``variable``."""
        return self._plan.flood_map(variable, _build_settings(time, mesh, wet_depth))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Does nothing, since a plan has no open file handle."""

    def __repr__(self) -> str:
        return f"<h5table.ras.Plan {self.name!r} meshes={self.meshes}>"
