"""Reads and writes Iceberg tables with PyIceberg, for the tests in cli/iceberg.

The arguments are the catalog's URL, the storage's URL, and a key with its secret. Each line of
standard input is a JSON array of a function's name and its arguments. Each line of standard output
is {"result": ...} or {"error": ...}.
"""

import datetime
import decimal
import json
import sys
import traceback
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.io.pyarrow import _dataframe_to_data_files, schema_to_pyarrow
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestWriterV2,
    write_manifest_list,
)
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate
from pyiceberg.table.update.snapshot import _OverwriteFiles
from pyiceberg.typedef import Record
from pyiceberg.types import DoubleType, LongType, StringType

URI, ENDPOINT, KEY, SECRET = sys.argv[1:]
catalog = RestCatalog(
    "test",
    uri=URI,
    **{
        "rest.sigv4-enabled": "true",
        "rest.signing-name": "s3",
        "rest.signing-region": "us-east-1",
        "s3.endpoint": ENDPOINT,
        "client.region": "us-east-1",
        "client.access-key-id": KEY,
        "client.secret-access-key": SECRET,
    },
)


def create(name, fields, partition=(), properties=None):
    """Creates a table. A partition field is a column's name and a transform."""
    schema = Schema.model_validate({"type": "struct", "fields": fields})
    spec = [
        {
            "source-id": schema.find_field(column).field_id,
            "field-id": 1000 + at,
            "transform": transform,
            "name": column if transform == "identity" else f"{column} {at}",
        }
        for at, (column, transform) in enumerate(partition)
    ]
    catalog.create_namespace_if_not_exists(name.split(".")[0])
    spec = PartitionSpec.model_validate({"spec-id": 0, "fields": spec})
    catalog.create_table(name, schema, partition_spec=spec, properties=properties or {})


def exists(name):
    return catalog.table_exists(name)


def drop(name):
    catalog.drop_table(name)


def rows(name, condition="true"):
    if not exists(name):
        return []
    return catalog.load_table(name).scan(row_filter=condition).to_arrow().to_pylist()


def to_arrow(table, values):
    """Rows as a batch of the table. Arrow parses the columns that JSON has no type for."""
    schema = schema_to_pyarrow(table.schema(), include_field_ids=False)

    def column(field):
        cells = [row.get(field.name) for row in values]
        is_text = pa.types.is_temporal(field.type) or pa.types.is_decimal(field.type)
        return (
            pa.array(cells, pa.string()).cast(field.type)
            if is_text
            else pa.array(cells, field.type)
        )

    return pa.Table.from_arrays([column(field) for field in schema], schema=schema)


def append(name, values):
    table = catalog.load_table(name)
    table.append(to_arrow(table, values))


def delete(name, condition):
    catalog.load_table(name).delete(condition)


def metadata(name):
    return json.loads(catalog.load_table(name).metadata.model_dump_json())


def set_properties(name, properties):
    catalog.load_table(name).transaction().set_properties(properties).commit_transaction()


def live_files(table):
    manifests = table.current_snapshot().manifests(table.io)
    return [entry.data_file for own in manifests for entry in own.fetch_manifest_entry(table.io)]


def layout(name):
    """How many manifests, data files and delete files the current snapshot has."""
    table = catalog.load_table(name)
    contents = [file.content for file in live_files(table)]
    return {
        "snapshots": len(table.snapshots()),
        "manifests": len(table.current_snapshot().manifests(table.io)),
        "data": contents.count(DataFileContent.DATA),
        "deletes": contents.count(DataFileContent.POSITION_DELETES),
    }


def files_for(name, condition):
    """How many data files are left when the table is pruned by a condition."""
    return len(list(catalog.load_table(name).scan(row_filter=condition).plan_files()))


def misplaced_rows(name):
    """The rows whose file is in another partition than PyIceberg would put them in."""
    table = catalog.load_table(name)
    misplaced = []
    for file in live_files(table):
        with table.io.new_input(file.file_path).open() as stream:
            values = pq.read_table(stream).to_pylist()
        for at, field in enumerate(table.spec().fields):
            source = table.schema().find_field(field.source_id)
            transform = field.transform.transform(source.field_type)
            found = file.partition[at]
            for row in values:
                value = to_stored(row[source.name])
                if to_stored(found) != (None if value is None else to_stored(transform(value))):
                    misplaced.append([field.name, found, row])
    return misplaced


def to_stored(value):
    if isinstance(value, datetime.datetime):
        since = value.replace(tzinfo=None) - datetime.datetime(1970, 1, 1)
        return since // datetime.timedelta(microseconds=1)
    if isinstance(value, datetime.date):
        return (value - datetime.date(1970, 1, 1)).days
    return value.bytes if isinstance(value, uuid.UUID) else value


def stored_files(name, folder):
    """The names of all objects below a folder of the table."""
    table = catalog.load_table(name)
    file = table.io.new_input(f"{table.location()}/{folder}")
    found = file._filesystem.get_file_info(pa.fs.FileSelector(file._path, True, True))
    return [info.base_name for info in found if info.is_file]


def compact(name):
    """Rewrites the rows, in another order, as Spark's rewrite_data_files does."""
    table = catalog.load_table(name)
    values = table.scan().to_arrow()
    values = values.sort_by([(values.column_names[0], "descending")])
    old = [file for file in live_files(table) if file.content == DataFileContent.DATA]
    with table.transaction() as transaction:
        with _OverwriteFiles(Operation.OVERWRITE, transaction, table.io) as rewrite:
            for file in old:
                rewrite.delete_data_file(file)
            for file in _dataframe_to_data_files(table.metadata, values, table.io):
                rewrite.append_data_file(file)
        # PyIceberg has no compaction of its own, so the snapshot is relabelled as one.
        for update in transaction._updates:
            if isinstance(update, AddSnapshotUpdate):
                update.snapshot.summary.__dict__["operation"] = Operation.REPLACE


def expire(name):
    """Expires all snapshots but the current one."""
    table = catalog.load_table(name)
    current = table.metadata.current_snapshot_id
    old = [own.snapshot_id for own in table.snapshots() if own.snapshot_id != current]
    table.maintenance.expire_snapshots().by_ids(old).commit()


def roll_back(name):
    table = catalog.load_table(name)
    parent = table.current_snapshot().parent_snapshot_id
    table.manage_snapshots().rollback_to_snapshot(parent).commit()


def alter(name, changes):
    """Changes the schema. Each change is a verb, a column, and any new name or type."""
    types = {"long": LongType(), "double": DoubleType(), "string": StringType()}
    for verb, column, *rest in changes:
        with catalog.load_table(name).update_schema() as update:
            if verb == "rename":
                update.rename_column(column, rest[0])
            elif verb == "drop":
                update.delete_column(column)
            elif verb == "add":
                update.add_column(column, types[rest[0]])
            else:
                update.update_column(column, types[rest[0]])


def write_file(table, values):
    path = f"{table.location()}/data/{uuid.uuid4()}.parquet"
    with table.io.new_output(path).create() as stream:
        pq.write_table(values, stream)
    return path


def add_file_without_ids(name, values):
    table = catalog.load_table(name)
    table.add_files([write_file(table, to_arrow(table, values))])


def damage(name):
    """Overwrites the start of a data file's first page, and returns the file's URL."""
    table = catalog.load_table(name)
    path = live_files(table)[0].file_path
    with table.io.new_input(path).open() as stream:
        content = stream.read()
    with table.io.new_output(path).create(overwrite=True) as stream:
        stream.write(content[:4] + b"\xff" * 20 + content[24:])
    return path


class DeleteManifestWriter(ManifestWriterV2):
    def content(self):
        return ManifestContent.DELETES

    @property
    def _meta(self):
        return {**super()._meta, "content": "deletes"}


def add_deletes(name, kind, values):
    """Commits a delete file, which PyIceberg cannot do by itself.

    For the kind "positions", the values are row numbers in every data file. For any other kind,
    they are values of the column of that name.
    """
    table = catalog.load_table(name)

    def field(column, ty, field_id):
        return pa.field(column, ty, False, {"PARQUET:field_id": str(field_id)})

    if kind == "positions":
        paths = sorted(file.file_path for file in live_files(table))
        fields = [
            field("file_path", pa.string(), 2147483546),
            field("pos", pa.int64(), 2147483545),
        ]
        deletes = [{"file_path": path, "pos": row} for path in paths for row in values]
        content, ids = DataFileContent.POSITION_DELETES, None
    else:
        column = table.schema().find_field(kind)
        fields = [field(kind, schema_to_pyarrow(column.field_type), column.field_id)]
        deletes = [{kind: value} for value in values]
        content, ids = DataFileContent.EQUALITY_DELETES, [column.field_id]
    path = write_file(table, pa.Table.from_pylist(deletes, pa.schema(fields)))
    file = DataFile.from_args(
        content=content,
        file_path=path,
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=len(deletes),
        file_size_in_bytes=len(table.io.new_input(path)),
        equality_ids=ids,
    )

    def output():
        return table.io.new_output(f"{table.location()}/metadata/{uuid.uuid4()}.avro")

    parent = table.current_snapshot()
    snapshot_id = table.metadata.new_snapshot_id()
    number = table.metadata.next_sequence_number()
    with DeleteManifestWriter(table.spec(), table.schema(), output(), snapshot_id, "null") as out:
        out.add(ManifestEntry.from_args(status=ManifestEntryStatus.ADDED, data_file=file))
    listing = output()
    with write_manifest_list(2, listing, snapshot_id, parent.snapshot_id, number, "null") as new:
        new.add_manifests([out.to_manifest_file(), *parent.manifests(table.io)])
    snapshot = Snapshot(
        snapshot_id=snapshot_id,
        parent_snapshot_id=parent.snapshot_id,
        sequence_number=number,
        manifest_list=listing.location,
        summary=Summary(Operation.DELETE, **parent.summary.additional_properties),
        schema_id=table.schema().schema_id,
    )
    main = SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=snapshot_id)
    catalog.commit_table(table, (), (AddSnapshotUpdate(snapshot=snapshot), main))


def signature(service, method, url, headers, body):
    """The signature that botocore gives a request."""
    request = AWSRequest(method, url, headers, body.encode())
    request.context["timestamp"] = headers["x-amz-date"]
    signer = S3SigV4Auth if service == "s3" else SigV4Auth
    signer = signer(Credentials(KEY, SECRET), service, "eu-west-1")
    return signer.signature(
        signer.string_to_sign(request, signer.canonical_request(request)), request
    )


def to_json(value):
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if isinstance(value, (decimal.Decimal, uuid.UUID)):
        return str(value)
    raise TypeError(repr(value))


for line in sys.stdin:
    function, *arguments = json.loads(line)
    try:
        reply = json.dumps({"result": globals()[function](*arguments)}, default=to_json)
    except Exception:  # noqa: BLE001 (the test that made the call reports it)
        reply = json.dumps({"error": traceback.format_exc()})
    print(reply, flush=True)
