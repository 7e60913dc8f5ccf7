"""Big tables next to big arrays in ordinary HDF5 files, queried fast."""

import builtins

from ._core import __version__ as __version__
from .array_values import Array as Array
from .array_view import ArrayView as ArrayView
from .array_view import array as array
from .array_view import write_array as write_array
from .booleans import bool_dtype as bool_dtype
from .booleans import decode_bool as decode_bool
from .booleans import encode_bool as encode_bool
from .booleans import is_bool_dtype as is_bool_dtype
from .column import Column as Column
from .column import ListColumn as ListColumn
from .connectors import write_dask as write_dask
from .exceptions import BusyError as BusyError
from .exceptions import ChangedError as ChangedError
from .exceptions import ConformanceError as ConformanceError
from .exceptions import ConstraintError as ConstraintError
from .exceptions import FillValueError as FillValueError
from .exceptions import FilterError as FilterError
from .exceptions import H5ColError as H5ColError
from .exceptions import NotFoundError as NotFoundError
from .exceptions import ObjectReferenceError as ObjectReferenceError
from .exceptions import OutOfRangeError as OutOfRangeError
from .exceptions import OversizedStringError as OversizedStringError
from .exceptions import RangeError as RangeError
from .exceptions import ReadOnlyError as ReadOnlyError
from .exceptions import ReservedNameError as ReservedNameError
from .exceptions import SchemaError as SchemaError
from .exceptions import StaleIndexError as StaleIndexError
from .exceptions import StorageError as StorageError
from .exceptions import UnsupportedError as UnsupportedError
from .exceptions import VersionError as VersionError
from .expression import Expression as Expression
from .expression import Field as Field
from .expression import call as call
from .expression import field as field
from .expression import if_else as if_else
from .expression import lit as lit
from .files import load as load
from .files import memory as memory
from .files import open as open
from .files import tables as tables
from .files import write as write
from .filters import Deflate as Deflate
from .filters import Filter as Filter
from .filters import FilterPipeline as FilterPipeline
from .filters import Fletcher32 as Fletcher32
from .filters import Shuffle as Shuffle
from .filters import from_hdf5plugin as from_hdf5plugin
from .grouping import GroupBy as GroupBy
from .indexes import BitmapIndex as BitmapIndex
from .indexes import ChunkBloomIndex as ChunkBloomIndex
from .indexes import ChunkMinMaxIndex as ChunkMinMaxIndex
from .indexes import SearchIndex as SearchIndex
from .indexes import SortedRowsIndex as SortedRowsIndex
from .infer import specs_from_arrow as specs_from_arrow
from .kinds import Kind as Kind
from .kinds import bool as bool
from .kinds import bytes as bytes
from .kinds import complex64 as complex64
from .kinds import complex128 as complex128
from .kinds import date as date
from .kinds import decimal as decimal
from .kinds import dictionary as dictionary
from .kinds import duration as duration
from .kinds import float16 as float16
from .kinds import float32 as float32
from .kinds import float64 as float64
from .kinds import int8 as int8
from .kinds import int16 as int16
from .kinds import int32 as int32
from .kinds import int64 as int64
from .kinds import list as list
from .kinds import object as object
from .kinds import string as string
from .kinds import struct as struct
from .kinds import time as time
from .kinds import timestamp as timestamp
from .kinds import uint8 as uint8
from .kinds import uint16 as uint16
from .kinds import uint32 as uint32
from .kinds import uint64 as uint64
from .missing import is_missing as is_missing
from .missing import is_opaque_dtype as is_opaque_dtype
from .missing import opaque_fill_bytes as opaque_fill_bytes
from .missing import recommended_fill as recommended_fill
from .missing import validate_fill_outside_range as validate_fill_outside_range
from .query import QueryPlan as QueryPlan
from .result import Result as Result
from .schema import schema_of as schema_of
from .specs import ColumnSpec as ColumnSpec
from .specs import LeafValuesSpec as LeafValuesSpec
from .specs import ListColumnSpec as ListColumnSpec
from .specs import NestedListSpec as NestedListSpec
from .specs import StringValuesSpec as StringValuesSpec
from .specs import TableSpec as TableSpec
from .strings import FixedString as FixedString
from .strings import ascii_token_dtype as ascii_token_dtype
from .table import Table as Table
from .table_set import TableSet as TableSet
from .table_set import open_many as open_many
from .view import Selection as Selection
from .view import View as View

# A star import must not replace built-ins such as open and list, nor bring in submodules.
__all__ = [
    name
    for name, value in globals().items()
    if callable(value) and not name.startswith("_") and not hasattr(builtins, name)
]
