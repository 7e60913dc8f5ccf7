"""Imports optional packages on use."""

import importlib
from typing import Any


def require(module: str) -> Any:
    """Imports ``module``, or raises an error that names the package to install."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        if error.name != package:
            raise
        raise ModuleNotFoundError(
            f"this needs {package}: pip install {package}", name=package
        ) from None
