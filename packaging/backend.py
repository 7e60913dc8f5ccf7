"""The build backend: maturin, after building the HDF5 filter plugin.

maturin builds one library, the extension. The plugin is a second, which it ships as package data.
"""

import json
import shutil
import subprocess
from pathlib import Path

import maturin
from maturin import (
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

ROOT = Path(__file__).parent.parent
PLUGIN = "h5table_filter"


def build_plugin():
    # Naming the extension's package too gives shared dependencies the same features, so that they
    # are compiled once.
    command = ["cargo", "build", "--release", "--message-format=json-render-diagnostics"]
    command += ["-p", "h5table-codec", "-p", "h5table-python", "--example", PLUGIN]
    output = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    messages = map(json.loads, output.splitlines())
    built = next(m for m in messages if m.get("filenames") and m["target"]["name"] == PLUGIN)
    library = Path(built["filenames"][0])
    destination = ROOT / "python" / "h5table" / "plugins" / library.name
    destination.parent.mkdir(exist_ok=True)
    # A running program may have the old file mapped.
    destination.unlink(missing_ok=True)
    shutil.copy(library, destination)


def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    build_plugin()
    return maturin.build_wheel(wheel_directory, config_settings, metadata_directory)


def build_editable(wheel_directory, config_settings=None, metadata_directory=None):
    build_plugin()
    return maturin.build_editable(wheel_directory, config_settings, metadata_directory)
