"""The window query over HTTP, with a delay added to each request, against h5col over fsspec.

Needs nginx. Each run reopens the file.
"""

import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import data
from common import (
    ROOT,
    create_parser,
    format_speedup,
    is_installed,
    matches_expected,
    measure_median_ms,
    print_table,
    remove_path,
)
from engines import H5col, Packed, Portable, QueryParameters, Reference

sys.path.append(str(ROOT / "tests"))
from servers import Relay, nginx


class RemoteH5col(H5col):
    """fsspec's default cache, with blocks of 5 MB."""

    settings = ()

    @contextmanager
    def open(self, mode="r"):
        import fsspec
        import h5py
        import hdf5plugin  # noqa: F401  (registers Zstd)

        with fsspec.open(self.path, **dict(self.settings)) as stream, h5py.File(stream) as file:
            yield self.lib.Table.open(file["table"])


class TunedH5col(RemoteH5col):
    settings = (("cache_type", "blockcache"), ("block_size", 2**20))


def main():
    arguments = create_parser(__doc__, rows=10_000_000)
    arguments.add_argument("--delay", type=float, default=20, help="milliseconds")
    options = arguments.parse_args()
    options.directory.mkdir(parents=True, exist_ok=True)
    table = data.generate_trips(options.rows)
    parameters = QueryParameters.from_table(table)
    expected = Reference(table, parameters).window()

    engines = {"portable": Portable, "packed": Packed}
    if all(map(is_installed, ["h5col", "fsspec", "aiohttp"])):
        engines |= {"h5col": RemoteH5col, "h5col, 1 MiB block cache": TunedH5col}
    results = {}
    with (
        tempfile.TemporaryDirectory() as scratch,
        nginx(options.directory.resolve(), Path(scratch)) as (port, _),
    ):
        for name, engine_class in engines.items():
            path = options.directory / f"{name.split(',')[0]}-remote-{options.rows}.h5"
            if engine_class.module == "h5table" or not path.exists():
                remove_path(path)
                engine_class(path, parameters).write(table)
            with Relay(port, options.delay / 1000) as relay:
                engine = engine_class(f"{relay.url}/{path.name}", parameters)
                assert matches_expected(engine.window(), expected), name
                traffic = [relay.round_trips(), len(relay.requests), relay.bytes_sent / 1e6]
                results[name] = [*traffic, measure_median_ms(engine.window, options.repeats)[0]]

    header = ["engine", "round trips in sequence", "requests", "MB", "ms"]
    print_table(header, [[name, *measurements] for name, measurements in results.items()])
    peers = [measurements[-1] for name, measurements in results.items() if name.startswith("h5col")]
    for name in ["portable", "packed"] if peers else []:
        print(
            f"{name} against the faster h5col: {format_speedup(min(peers) / results[name][-1], 5)}"
        )


if __name__ == "__main__":
    main()
