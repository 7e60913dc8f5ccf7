"""Long and skewed text is processed in blocks of a bounded size."""

import numpy as np
import pyarrow as pa
import pytest

import h5table

LONG_ROW_COUNT, SHORT_ROW_COUNT, LONG_TEXT = 16_000, 200_000, "x" * 20_000
MAX_BATCH_BYTES = 130 << 20


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """320 MB of text lie in the last 8% of its rows."""
    text = pa.array([f"{row}" for row in range(SHORT_ROW_COUNT)] + [LONG_TEXT] * LONG_ROW_COUNT)
    data = {"id": np.arange(len(text)), "text": text}
    return h5table.write(tmp_path_factory.mktemp("long_text") / "test.h5", data, sync=False)


VIEWS = {
    "all": lambda table: table,
    "filter": lambda table: table.where("not contains(text, 'needle')"),
    "take": lambda table: table.take(np.arange(table.nrows)[::-1]),
    "sort": lambda table: table.sort_by("id", ascending=False),
}


@pytest.mark.parametrize("view", VIEWS)
def test_batches_are_bounded_by_their_decoded_bytes(view, table):
    sizes = [(len(batch), batch.nbytes) for batch in VIEWS[view](table).iter_batches()]
    assert sum(row_count for row_count, _ in sizes) == table.nrows
    assert max(byte_count for _, byte_count in sizes) <= MAX_BATCH_BYTES
