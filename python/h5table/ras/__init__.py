"""HEC-RAS results: time series, summaries and spatial queries."""

import os

from .. import _core
from .._core import Picture as Picture
from ..array_view import Location
from .plan import Plan as Plan
from .results import Result as Result
from .results import Series as Series


def open(location: Location) -> Plan:
    """Opens a plan's result file, or a geometry file, at a path or URL."""
    return Plan(_core.Plan.open(os.fspath(location)))
