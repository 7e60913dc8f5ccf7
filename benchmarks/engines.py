"""The workloads, once for each engine. Every query reopens its file.

An engine lacks the workloads that it has no direct way to run.
"""

import importlib
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

PROJECTED_COLUMNS = ["trip_id", "zone", "fare", "total"]
TOP_COLUMNS = ["zone", "total"]


@dataclass
class QueryParameters:
    """The constants in the queries."""

    start: int
    end: int
    trip_id: int
    rows: np.ndarray

    @classmethod
    def from_table(cls, table):
        count, middle = len(table), len(table) // 2
        start, end = (table["pickup"][row].as_py() for row in (middle, middle + count // 1000))
        rows = np.random.default_rng(6).choice(count, min(count, 1000), replace=False)
        return cls(start, end, table["trip_id"][count // 3].as_py(), np.sort(rows))


class Engine:
    """`path` is the file to query. The index, if there is one, is built in a copy."""

    def __init__(self, path, parameters):
        self.lib = importlib.import_module(self.module)
        self.path, self.parameters = str(path), parameters


class Reference:
    """The expected results, from pyarrow in memory."""

    def __init__(self, table, parameters):
        self.table, self.parameters = table, parameters

    def scan(self):
        return self.table

    def window(self):
        pickup = pc.field("pickup")
        return self.table.filter(
            (pickup >= self.parameters.start) & (pickup < self.parameters.end)
        ).select(PROJECTED_COLUMNS)

    def needle(self):
        predicate = (pc.field("fare") > 150) & (pc.field("payment") == "Cash")
        return self.table.filter(predicate).select(PROJECTED_COLUMNS)

    def half(self):
        distance = self.table["distance"].to_numpy()
        return int(((distance >= 1) & (distance <= 3)).sum())

    def lookup(self):
        return self.table.filter(pc.field("trip_id") == self.parameters.trip_id)

    def take(self):
        return self.table.take(self.parameters.rows)

    def sum(self):
        by_card = pc.equal(self.table["payment"], "Credit card")
        return pc.sum(self.table["total"].filter(by_card)).as_py()

    def group(self):
        return self.table.group_by("zone").aggregate([("total", "mean")]).sort_by("zone")

    def top(self):
        # Ties may come with any of their zones.
        return pa.table({"total": np.sort(self.table["total"].to_numpy())[::-1][:100]})


class Predicates(Engine):
    """The queries that h5col and h5table express identically."""

    def select(self, predicate, columns=None):
        with self.open() as table:
            return table.select(predicate).to_arrow(columns)

    def scan(self):
        with self.open() as table:
            return table.to_arrow()

    def window(self):
        pickup = self.lib.field("pickup")
        return self.select(
            (pickup >= self.parameters.start) & (pickup < self.parameters.end), PROJECTED_COLUMNS
        )

    def needle(self):
        field = self.lib.field
        return self.select((field("fare") > 150) & (field("payment") == "Cash"), PROJECTED_COLUMNS)

    def half(self):
        distance = self.lib.field("distance")
        with self.open() as table:
            return table.count((distance >= 1) & (distance <= 3))

    def lookup(self):
        return self.select(self.lib.field("trip_id") == self.parameters.trip_id)

    def index(self):
        with self.open("a") as table:
            table.build_index("trip_id", "SORTED_ROWS")


class Portable(Predicates):
    module, suffix, codec = "h5table", ".h5", "portable"

    def open(self, mode="r"):
        return self.lib.open(self.path, mode=mode)

    def write(self, table):
        self.lib.write(self.path, table, codec=self.codec)

    def take(self):
        with self.open() as table:
            return table.take(self.parameters.rows).to_arrow()

    def sum(self):
        with self.open() as table:
            return table.where(self.lib.field("payment") == "Credit card")["total"].sum()

    def group(self):
        with self.open() as table:
            return table.group_by("zone").agg({"total": ["mean"]}).to_arrow()

    def top(self):
        with self.open() as table:
            return table.sort_by("total", ascending=False).head(100).to_arrow(TOP_COLUMNS)


class Packed(Portable):
    codec = "packed"


class H5col(Predicates):
    """Tuned: shuffle, Zstd, 65,536-row chunks and a zone map."""

    module, suffix = "h5col", ".h5"

    @contextmanager
    def open(self, mode="r"):
        import h5py

        with h5py.File(self.path, mode) as file:
            yield self.lib.Table.open(file["table"])

    def write(self, table):
        import h5py
        import hdf5plugin

        specs = self.lib.specs_from_arrow(table)
        for spec in specs:
            spec.chunks = 65_536
            spec.filters = self.lib.FilterPipeline([self.lib.Shuffle(), hdf5plugin.Zstd()])
        with h5py.File(self.path, "w") as file:
            written = self.lib.Table.from_arrow(file.create_group("table"), table, specs=specs)
            if "pickup" in table.column_names:
                written.build_index("pickup", "CHUNK_MINMAX")

    def take(self):
        with self.open() as table:
            return {name: table[name].to_arrow(self.parameters.rows) for name in table.column_names}

    def sum(self):
        by_card = self.select(self.lib.field("payment") == "Credit card", ["total"])
        return pc.sum(by_card["total"]).as_py()


class OnH5colFile(Portable):
    """h5table on the file that h5col wrote."""

    def write(self, table):
        H5col(self.path, self.parameters).write(table)

    def index(self):
        H5col(self.path, self.parameters).index()


class ThroughH5py(OnH5colFile):
    """h5table on the file that h5col wrote, given an open h5py group."""

    open = H5col.open


class CTable(Engine):
    module, suffix = "blosc2", ".b2d"

    def open(self, mode="r"):
        return self.lib.CTable.open(self.path, mode=mode)

    def write(self, table):
        self.lib.CTable.from_arrow(table.schema, table.to_batches(), urlpath=self.path).close()

    def index(self):
        with self.open("a") as table:
            table.drop_index("trip_id")
            table.create_index("trip_id", kind="full")

    def scan(self):
        return self.open().to_arrow()

    def window(self):
        table = self.open()
        predicate = (table.pickup >= self.parameters.start) & (table.pickup < self.parameters.end)
        return table.where(predicate, columns=PROJECTED_COLUMNS).to_arrow()

    def needle(self):
        table = self.open()
        return table.where(
            (table.fare > 150) & (table.payment == "Cash"), columns=PROJECTED_COLUMNS
        ).to_arrow()

    def half(self):
        table = self.open()
        return len(table.where((table.distance >= 1) & (table.distance <= 3)))

    def lookup(self):
        table = self.open()
        return table.where(table.trip_id == self.parameters.trip_id).to_arrow()

    def take(self):
        return self.open().take(self.parameters.rows).to_arrow()

    def sum(self):
        table = self.open()
        return float(table.total.sum(where=table.payment == "Credit card"))

    def group(self):
        return self.open().group_by("zone", sort=True).agg({"total": "mean"}).to_arrow()

    def top(self):
        ordered = self.open().select(TOP_COLUMNS).sort_by("total", ascending=False, view=True)
        return ordered.head(100).to_arrow()


class DuckDB(Engine):
    module, suffix = "duckdb", ".parquet"

    def query(self, select, rest=""):
        quoted = self.path.replace("'", "''")
        return self.lib.sql(f"select {select} from '{quoted}' {rest}").to_arrow_table()

    def write(self, table):
        self.lib.from_arrow(table).write_parquet(self.path, compression="zstd")

    def scan(self):
        return self.query("*")

    def window(self):
        where = f"where pickup >= {self.parameters.start} and pickup < {self.parameters.end}"
        return self.query(", ".join(PROJECTED_COLUMNS), where)

    def needle(self):
        return self.query(", ".join(PROJECTED_COLUMNS), "where fare > 150 and payment = 'Cash'")

    def half(self):
        return self.query("count(*)", "where distance between 1 and 3")[0][0].as_py()

    def lookup(self):
        return self.query("*", f"where trip_id = {self.parameters.trip_id}")

    def sum(self):
        return self.query("sum(total)", "where payment = 'Credit card'")[0][0].as_py()

    def group(self):
        return self.query("zone, avg(total) as total_mean", "group by zone order by zone")

    def top(self):
        return self.query(", ".join(TOP_COLUMNS), "order by total desc limit 100")


class Polars(Engine):
    """Its results stay Polars frames, which saves it a conversion."""

    module, suffix = "polars", ".parquet"

    def open(self):
        return self.lib.scan_parquet(self.path)

    def write(self, table):
        self.lib.from_arrow(table).write_parquet(self.path, compression="zstd")

    def scan(self):
        return self.open().collect()

    def window(self):
        predicate = self.lib.col("pickup").is_between(
            self.parameters.start, self.parameters.end, closed="left"
        )
        return self.open().filter(predicate).select(PROJECTED_COLUMNS).collect()

    def needle(self):
        col = self.lib.col
        predicate = (col("fare") > 150) & (col("payment") == "Cash")
        return self.open().filter(predicate).select(PROJECTED_COLUMNS).collect()

    def half(self):
        predicate = self.lib.col("distance").is_between(1, 3)
        return self.open().filter(predicate).select(self.lib.len()).collect().item()

    def lookup(self):
        return self.open().filter(self.lib.col("trip_id") == self.parameters.trip_id).collect()

    def take(self):
        return self.open().select(self.lib.all().gather(self.parameters.rows)).collect()

    def sum(self):
        by_card = self.open().filter(self.lib.col("payment") == "Credit card")
        return by_card.select(self.lib.col("total").sum()).collect().item()

    def group(self):
        mean = self.lib.col("total").mean()
        return self.open().group_by("zone").agg(total_mean=mean).sort("zone").collect()

    def top(self):
        return self.open().select(TOP_COLUMNS).sort("total", descending=True).head(100).collect()


class Vortex(Engine):
    module, suffix = "vortex", ".vortex"

    def select(self, predicate=None, columns=None, **options):
        return self.lib.open(self.path).to_arrow(columns, expr=predicate, **options).read_all()

    def write(self, table):
        self.lib.io.write(table, self.path)

    def scan(self):
        return self.select()

    def window(self):
        pickup = self.lib.expr.column("pickup")
        return self.select(
            (pickup >= self.parameters.start) & (pickup < self.parameters.end), PROJECTED_COLUMNS
        )

    def needle(self):
        column = self.lib.expr.column
        return self.select(
            (column("fare") > 150.0) & (column("payment") == "Cash"), PROJECTED_COLUMNS
        )

    def half(self):
        distance = self.lib.expr.column("distance")
        predicate = (distance >= 1.0) & (distance <= 3.0)
        return sum(map(len, self.lib.open(self.path).scan([], expr=predicate)))

    def lookup(self):
        return self.select(self.lib.expr.column("trip_id") == self.parameters.trip_id)

    def take(self):
        return self.select(indices=self.lib.array(pa.array(self.parameters.rows, pa.uint64())))

    def sum(self):
        by_card = self.select(self.lib.expr.column("payment") == "Credit card", ["total"])
        return pc.sum(by_card["total"]).as_py()


H5TABLE_ENGINES = {"portable": Portable, "packed": Packed}
PEERS = {"h5col": H5col, "CTable": CTable, "DuckDB": DuckDB, "Polars": Polars, "Vortex": Vortex}
ON_H5COL_FILES = {"by-path": OnH5colFile, "by-h5py": ThroughH5py}
