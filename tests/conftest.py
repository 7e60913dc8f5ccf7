"""Fixtures that all test files share."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    """The directory of third-party files. Without it a test skips, but fails in CI."""
    if not SHARED_DATA.is_dir():
        skip_or_fail = pytest.fail if os.environ.get("CI") else pytest.skip
        skip_or_fail(f"{SHARED_DATA} is absent")
    return SHARED_DATA


@pytest.fixture
def path(tmp_path):
    """A temporary path for an HDF5 file."""
    return tmp_path / "test.h5"


@pytest.fixture(scope="session")
def command():
    """Runs the h5table command, and checks that it succeeds, or that it fails."""

    def run(*arguments, input=None, fails=False):
        command_line = [sys.executable, "-m", "h5table", *map(str, arguments)]
        result = subprocess.run(command_line, input=input, capture_output=True, encoding="utf-8")
        assert result.returncode == (1 if fails else 0), result.stderr
        return result

    return run
