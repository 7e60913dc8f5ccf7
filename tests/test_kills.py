"""A writer that is killed at any moment loses no commit. ``H5TABLE_LONG=1`` kills 1,000 times."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time

import h5py
import numpy as np
import workload

import h5table
from h5table import field

KILLS = 1000 if os.environ.get("H5TABLE_LONG") else 25


def read_ids_with_h5py(path):
    """None if h5py rejects the file, or the table is marked as having deleted rows."""
    try:
        file = h5py.File(path, "r")
    except OSError:
        return None
    with file:
        np.testing.assert_array_equal(file["images"], np.arange(1000))
        table = file["table"]
        if table.attrs["CLASS"] != b"COLUMN_TABLE":
            return None
        return table["id"][: table.attrs["NROWS"]].tolist()


def verify_last_step(path):
    """Checks all rows, and an indexed query, against the step that the file ends with."""
    with h5table.open(path) as table:
        rows = table.to_arrow().to_pylist()
        step = rows[-1]["step"]
        assert rows == workload.get_expected_rows(step)
        selected = (field("id") >= rows[-5]["id"]) & (field("kind") == rows[-1]["kind"])
        assert table.count(selected & (field("step") == step)) == 5
    return step


def kill_writers(path, kills, check):
    """Kills a writer at a random moment, repeatedly. `check` returns the last stored step."""
    rng, stored = random.Random(1), 0
    command = [sys.executable, workload.__file__, path]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True, bufsize=1) as launcher:
        for _ in range(kills):
            print(stored + 1, file=launcher.stdin)
            writer, started = int(launcher.stdout.readline()), time.monotonic()
            acknowledged = int(launcher.stdout.readline())
            # Within about two steps, however fast this machine is.
            time.sleep(rng.uniform(0, 2) * min(time.monotonic() - started, 0.5))
            os.kill(writer, signal.SIGKILL)
            while not (line := launcher.stdout.readline()).startswith("ended"):
                acknowledged = int(line)
            assert line == f"ended by {signal.SIGKILL:d}\n"
            stored = check()
            assert stored in (acknowledged, acknowledged + 1)


def test_kills_lose_no_commits_when_compaction_replaces_file(path, tmp_path):
    workload.create(path, codec="packed")
    kill_writers(path, KILLS // 2, lambda: verify_last_step(path))
    h5table.open(path).validate(deep=True)
    assert len(list(tmp_path.iterdir())) <= 2, "only a kill while renaming leaves a file behind"


def test_kills_do_not_affect_other_objects_or_readers(path, tmp_path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["images"] = np.arange(1000)
    workload.create(path)

    def check():
        before_recovery = read_ids_with_h5py(path)
        step = verify_last_step(shutil.copy(path, tmp_path / "copy.h5"))
        assert before_recovery in (None, [row["id"] for row in workload.get_expected_rows(step)])
        return step

    kill_writers(path, KILLS - KILLS // 2, check)
    h5table.open(path).validate(deep=True)
