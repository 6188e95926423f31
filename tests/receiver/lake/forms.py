"""Writes the records of a Parquet archive again as pyarrow and DuckDB can, a folder for each form.

The arguments are the archive and the folder for the forms. Those in `same` hold the same records.
Each one in `refused` is named after a word that its error must have.
"""

import random
import sys
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from judge import connect

PAIR = pa.struct([("key", pa.string()), ("value", pa.binary())])


def changed(table: pa.Table, name: str, column: pa.Array) -> pa.Table:
    return table.set_column(table.schema.get_field_index(name), name, column)


def cast(table: pa.Table, name: str, *kinds: pa.DataType) -> pa.Table:
    for kind in kinds:
        table = changed(table, name, table[name].cast(kind, safe=False))
    return table


def options() -> Iterator[tuple[str, dict[str, object]]]:
    strings = ["key", "payload", "headers.list.element.key", "headers.list.element.value"]
    for version in ("1.0", "2.0"):
        pages = {"data_page_version": version, "data_page_size": 500, "write_batch_size": 150}
        for codec in ("zstd", "lz4", "brotli", "gzip", "none"):
            yield f"{codec}-{version}", {"compression": codec, **pages}
        for encoding in ("DELTA_LENGTH_BYTE_ARRAY", "DELTA_BYTE_ARRAY"):
            columns = {"offset": "DELTA_BINARY_PACKED", "partition": "BYTE_STREAM_SPLIT"}
            columns |= dict.fromkeys(strings, encoding)
            deltas = {"use_dictionary": False, "column_encoding": columns}
            yield f"{encoding}-{version}", {**deltas, **pages}
    yield "zstd-22", {"compression": "zstd", "compression_level": 22}
    yield "int96", {"use_deprecated_int96_timestamps": True}
    yield "old-lists", {"use_compliant_nested_type": False}
    yield "indexed", {"write_page_index": True, "write_page_checksum": True, "row_group_size": 99}


def same_records(table: pa.Table) -> Iterator[tuple[str, pa.Table]]:
    headers = table["headers"].to_pylist()
    pairs = [[(header["key"], header["value"]) for header in row or []] for row in headers]
    yield "map", changed(table, "headers", pa.array(pairs, pa.map_(pa.string(), pa.binary())))
    flat = [[field for pair in row for field in pair] for row in pairs]
    yield "flat", changed(table, "headers", pa.array(flat, pa.list_(pa.binary())))
    swapped = pa.list_(pa.struct([PAIR[1], PAIR[0]]))
    yield "swapped", changed(table, "headers", pa.array(headers, swapped))
    yield "nanoseconds", cast(table, "timestamp", pa.timestamp("ns"))
    yield "milliseconds", cast(table, "timestamp", pa.timestamp("ms"), pa.int64())
    yield "floats", cast(cast(table, "offset", pa.float64()), "partition", pa.float64())
    yield "text", cast(cast(table, "offset", pa.string()), "partition", pa.string())
    yield "small", cast(table, "partition", pa.uint8())
    yield "fixed", cast(table, "topic", pa.binary(len(table["topic"][0].as_py())))
    yield "upper-case", table.rename_columns([name.upper() for name in table.column_names])
    yield "null-column", table.append_column("note", pa.nulls(len(table)))
    yield "descending", table.sort_by([("offset", "descending")])
    yield "shuffled", table.take(random.Random(1).sample(range(len(table)), len(table)))


def other_records(table: pa.Table) -> Iterator[tuple[str, pa.Table]]:
    yield "timestamp", cast(table, "timestamp", pa.timestamp("ms"), pa.date32())
    yield "whole", changed(table, "offset", pc.add(table["offset"], 0.5))
    yield "offset", cast(table, "offset", pa.decimal128(21, 2))
    yield "payload", changed(table, "payload", table["offset"].cast(pa.decimal128(20)))
    yield "value", table.append_column("value", table["payload"])
    only_names = pa.array([[{"key": "a"}, {"key": "b"}]] * len(table))
    yield "headers", changed(table, "headers", only_names)
    yield "partition", table.drop_columns("partition")


def main(lake: str, out: Path) -> None:
    def file(form: str) -> Path:
        (out / form).mkdir(parents=True)
        return out / form / "part-0"

    duckdb = connect()
    files = f"read_parquet('{lake}/*/*/*.parquet', union_by_name = true)"
    duckdb.execute(f"CREATE TABLE records AS SELECT * EXCLUDE date FROM {files}")
    table = duckdb.table("records").order('partition, "offset"').to_arrow_table()
    for form, settings in options():
        pq.write_table(table, file(f"same/{form}"), **settings)
    for form, rows in same_records(table):
        pq.write_table(rows, file(f"same/{form}"))
    for form, rows in other_records(table):
        pq.write_table(rows, file(f"refused/{form}"))
    for first in range(3):
        pq.write_table(table.take(list(range(first, len(table), 3))), file(f"same/dealt/{first}"))
    for form, columns in [("same/hive", ["topic", "partition"]), ("refused/key", ["key"])]:
        rows = table if "topic" in columns else changed(table, "key", table["topic"])
        hive = {"partitioning": columns, "partitioning_flavor": "hive"}
        ds.write_dataset(rows, out / form, format="parquet", **hive)
    for codec in ("zstd", "lz4", "brotli"):
        how = f"FORMAT parquet, PARQUET_VERSION v2, COMPRESSION {codec}, DICTIONARY_SIZE_LIMIT 0"
        duckdb.execute(f"COPY records TO '{file(f'same/duckdb-{codec}')}' ({how})")
    how = "FORMAT parquet, PARTITION_BY (topic, partition)"
    duckdb.execute(f"COPY records TO '{out}/same/duckdb-hive' ({how})")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
