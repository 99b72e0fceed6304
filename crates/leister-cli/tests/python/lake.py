"""Reads and writes folders of files with other makers' tools, for the tests of S3 and partitions.

arrow PATH    prints the rows of the Parquet files there, as pyarrow reads them
duckdb GLOB   prints the rows of local Parquet files, as DuckDB reads them
write PATH N  writes N rows (id, note, region) there as Parquet, in folders by region

PATH is local, or s3://… on the server that the AWS_* variables give.
"""

import json
import os
import sys


def locate(path):
    from pyarrow import fs

    if not path.startswith("s3://"):
        return os.path.abspath(path), fs.LocalFileSystem()
    return path.removeprefix("s3://"), fs.S3FileSystem(
        endpoint_override=os.environ["AWS_ENDPOINT_URL"],
        access_key=os.environ["AWS_ACCESS_KEY_ID"],
        secret_key=os.environ["AWS_SECRET_ACCESS_KEY"],
        region="us-east-1",
    )


def arrow(path):
    import pyarrow.dataset

    path, files = locate(path)
    dataset = pyarrow.dataset.dataset(path, filesystem=files, partitioning="hive")
    show(row.values() for row in dataset.to_table().to_pylist())


def duckdb(pattern):
    import duckdb

    show(duckdb.read_parquet(pattern, hive_partitioning=True).fetchall())


def write(path, count):
    import pyarrow.dataset

    path, files = locate(path)
    regions = ["east", "a/b c", None]
    rows = [{"id": n, "note": f"n{n}", "region": regions[n % 3]} for n in range(int(count))]
    pyarrow.dataset.write_dataset(
        pyarrow.Table.from_pylist(rows),
        path,
        filesystem=files,
        format="parquet",
        partitioning=["region"],
        partitioning_flavor="hive",
        max_rows_per_group=100,
        create_dir=False,
    )


def show(rows):
    for row in rows:
        print(json.dumps(list(row), default=str, ensure_ascii=False, separators=(",", ":")))


if __name__ == "__main__":
    {"arrow": arrow, "duckdb": duckdb, "write": write}[sys.argv[1]](*sys.argv[2:])
