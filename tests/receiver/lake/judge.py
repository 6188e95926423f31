"""Reads and rewrites archives with DuckDB and pyarrow, which share no code with kafka08.

The first argument names one of the functions below, and the rest are its arguments.
"""

import hashlib
import hmac
import json
import os
import struct
import sys
import time
from collections.abc import Iterable
from http.client import HTTPConnection, HTTPResponse
from urllib.parse import urlencode
from xml.etree import ElementTree

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.fs
import pyarrow.parquet as pq
from fsspec.implementations.arrow import ArrowFSWrapper

COLUMNS = ["topic", "partition", "offset", "key", "payload"]
Row = tuple[str, int, int, bytes | None, bytes | None]


class Bucket(ArrowFSWrapper):
    """DuckDB's way to the bucket. Its own extension for S3 would have to be downloaded."""

    protocol = "s3"
    root_marker = ""


def connect() -> duckdb.DuckDBPyConnection:
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    connection = duckdb.connect(config=offline)
    if "AWS_ACCESS_KEY_ID" in os.environ:
        connection.register_filesystem(Bucket(bucket()))
    return connection


def bucket() -> pyarrow.fs.S3FileSystem:
    return pyarrow.fs.S3FileSystem(
        endpoint_override=os.environ["AWS_ENDPOINT_URL"],
        region=os.environ["AWS_REGION"],
        access_key=os.environ["AWS_ACCESS_KEY_ID"],
        secret_key=os.environ["AWS_SECRET_ACCESS_KEY"],
    )


def table_of(place: str) -> pa.Table:
    filesystem = bucket() if place.startswith("s3://") else None
    path = place.removeprefix("s3://")
    return ds.dataset(path, filesystem=filesystem, partitioning="hive").to_table(COLUMNS)


def rows_of(place: str) -> list[Row]:
    rows = (tuple(row.values()) for row in table_of(place).to_pylist())
    return sorted(rows, key=lambda row: row[:3])


def show(rows: Iterable[Row]) -> None:
    for topic, partition, offset, *fields in rows:
        print(topic, partition, offset, *("null" if f is None else f"x{f.hex()}" for f in fields))


def query(sql: str) -> None:
    """Prints the records that DuckDB's query gives."""
    show(connect().execute(sql).fetchall())


def scan(place: str) -> None:
    """Prints the records that pyarrow finds, sorted."""
    show(rows_of(place))


def execute(sql: str) -> None:
    connect().execute(sql)


def rewrite(place: str, target: str) -> None:
    """Writes the records again with pyarrow's defaults, which include dictionaries."""
    table = table_of(place).sort_by([(name, "ascending") for name in COLUMNS[:3]])
    pq.write_to_dataset(table, target, ["topic"], use_threads=False)


def change(file: str, offset: str) -> None:
    """Changes the payload at one offset of a file."""
    table = pq.ParquetFile(file).read()
    rows = table.to_pylist()
    next(row for row in rows if row["offset"] == int(offset))["payload"] = b"changed"
    pq.write_table(pa.Table.from_pylist(rows, table.schema), file)


def upload(url: str, text: str) -> None:
    with bucket().open_output_stream(url.removeprefix("s3://")) as out:
        out.write(text.encode())


def download(url: str) -> None:
    with bucket().open_input_stream(url.removeprefix("s3://")) as stream:
        sys.stdout.buffer.write(stream.read())


def signed(method: str, path: str, service: str, extra: dict[str, str], body: str) -> HTTPResponse:
    """Sends a request that pyarrow has no call for, with Amazon's signature of version 4."""
    host = os.environ["AWS_ENDPOINT_URL"].removeprefix("http://")
    now, digest = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), sha256_of(body)
    headers = {"host": host, "x-amz-content-sha256": digest, "x-amz-date": now, **extra}
    names, scope = ";".join(sorted(headers)), [now[:8], "us-east-1", service, "aws4_request"]
    lines = [f"{name}:{headers[name]}" for name in sorted(headers)]
    request = sha256_of("\n".join([method, path, "", *lines, "", names, digest]))
    key = f"AWS4{os.environ['AWS_SECRET_ACCESS_KEY']}".encode()
    for part in [*scope, "\n".join(["AWS4-HMAC-SHA256", now, "/".join(scope), request])]:
        key = hmac.digest(key, part.encode(), "sha256")
    credential = "/".join([os.environ["AWS_ACCESS_KEY_ID"], *scope])
    proof = f"AWS4-HMAC-SHA256 Credential={credential},SignedHeaders={names},Signature={key.hex()}"
    connection = HTTPConnection(host)
    connection.request(method, path, body, {**headers, "authorization": proof})
    reply = connection.getresponse()
    assert reply.status == 200, reply.read()
    return reply


def sha256_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def strict_keys() -> None:
    """Prints temporary credentials under a policy that denies uploads without encryption."""
    allow = {"Effect": "Allow", "Action": ["s3:*"], "Resource": ["arn:aws:s3:::*"]}
    plain = {"Null": {"s3:x-amz-server-side-encryption": [True]}}
    deny = {**allow, "Effect": "Deny", "Action": ["s3:PutObject"], "Condition": plain}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [allow, deny]})
    form = urlencode({"Action": "AssumeRole", "Version": "2011-06-15", "Policy": policy})
    reply = signed("POST", "/", "sts", {"content-type": "application/x-www-form-urlencoded"}, form)
    keys = ElementTree.parse(reply)
    for name in ("AccessKeyId", "SecretAccessKey", "SessionToken"):
        print(keys.findtext(f".//{{*}}{name}"))


def protection(prefix: str) -> None:
    """Prints each object's encryption, and whether the store has its SHA-256."""
    for file in bucket().get_file_info(pyarrow.fs.FileSelector(prefix.removeprefix("s3://"))):
        head = signed("HEAD", f"/{file.path}", "s3", {"x-amz-checksum-mode": "ENABLED"}, "").headers
        print(head["x-amz-server-side-encryption"], "x-amz-checksum-sha256" in head)


def footer(file: str) -> None:
    """Prints the schema, the metadata, and each column's codec and statistics, as JSON."""
    parquet = pq.ParquetFile(file)
    chunks = parquet.metadata.row_group(0).to_dict()["columns"]
    ranges = [(s := chunk["statistics"]) and [s["min"], s["max"]] for chunk in chunks]
    fields = [[field.name, str(field.type), field.nullable] for field in parquet.schema_arrow]
    metadata = {key.decode(): value.decode() for key, value in parquet.metadata.metadata.items()}
    codecs = sorted({chunk["compression"] for chunk in chunks})
    layout = {"fields": fields, "metadata": metadata, "codecs": codecs, "ranges": ranges}
    print(json.dumps(layout, default=str))


def extras(place: str) -> None:
    """Prints each record's offset, time and headers as DuckDB reads them, and then as pyarrow."""
    files = f"read_parquet('{place}/*/*/*.parquet', union_by_name = true)"
    names = 'partition, "offset", epoch_ms(timestamp), timestamp_type, headers'
    by_duckdb = connect().execute(f"SELECT {names} FROM {files} ORDER BY 1, 2").fetchall()
    schemas = [pq.read_schema(file) for file in ds.dataset(place).files]
    table = ds.dataset(place, pa.unify_schemas(schemas)).to_table()
    table = table.sort_by([("partition", "ascending"), ("offset", "ascending")])
    columns = [table["partition"], table["offset"], table["timestamp"].cast(pa.int64())]
    columns += [table["timestamp_type"], table["headers"]]
    by_pyarrow = zip(*(column.to_pylist() for column in columns), strict=True)
    for *fields, headers in [*by_duckdb, *by_pyarrow]:
        pairs = [
            [it["key"], None if it["value"] is None else [*it["value"]]] for it in headers or []
        ]
        print(json.dumps([*fields, pairs], separators=(",", ":"), ensure_ascii=False))


def hashes(place: str) -> None:
    """Prints each partition's SHA-256 as docs/formats.md defines it."""
    sums = {}
    for topic, partition, offset, *fields in rows_of(place):
        sha256 = sums.setdefault((topic, partition), hashlib.sha256())
        sha256.update(struct.pack(">q", offset))
        for field in fields:
            sha256.update(struct.pack(">i", -1 if field is None else len(field)) + (field or b""))
    for sha256 in sums.values():
        print(sha256.hexdigest())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
