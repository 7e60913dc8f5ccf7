"""Big tables next to big arrays in ordinary HDF5 files, queried fast."""

import builtins as _builtins
from importlib import import_module as _import_module
from importlib.util import find_spec as _find_spec

from ._core import __version__ as __version__

# Type checkers treat this as True. Importing it would import typing.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._public import *  # noqa: F403
else:

    def _load_public_names() -> None:
        """Imports the names on first use, so that the command starts without NumPy."""
        members = vars(_import_module("._public", __name__)).items()
        public = {name: value for name, value in members if not name.startswith("_")}
        # A star import must not replace built-ins such as open and list.
        globals().update(public, __all__=[name for name in public if not hasattr(_builtins, name)])

    def __getattr__(name: str) -> object:
        if name.isidentifier() and _find_spec(f".{name}", __name__):
            return _import_module(f".{name}", __name__)
        _load_public_names()
        if name not in globals():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        _load_public_names()
        return sorted(globals())
