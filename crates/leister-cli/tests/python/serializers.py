"""Writes and reads Avro and Protobuf with Confluent's serializers, fastavro and Google's library.

Standard input is a JSON list of steps, each of which names a function here and gives its arguments.
Standard output is a JSON list of their results. Messages are in hexadecimal.
"""

import decimal
import functools
import json
import sys

import fastavro
from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    json_format,
    message_factory,
    proto,
    text_format,
    timestamp_pb2,
    wrappers_pb2,
)

# The descriptors of common.proto and order.proto, in tests/cli/schemas/protobuf.rs.
COMMON = """
name: "common.proto" package: "shop" syntax: "proto3"
message_type {
  name: "Item"
  field { name: "sku" number: 1 type: TYPE_STRING label: LABEL_OPTIONAL }
  field { name: "count" number: 2 type: TYPE_SINT32 label: LABEL_OPTIONAL }
}
"""
ORDER = """
name: "order.proto" package: "shop" syntax: "proto3"
dependency: "common.proto"
dependency: "google/protobuf/timestamp.proto"
dependency: "google/protobuf/wrappers.proto"
enum_type { name: "State" value { name: "NEW" number: 0 } value { name: "PAID" number: 1 } }
message_type {
  name: "Refund"
  field { name: "id" number: 1 type: TYPE_INT64 label: LABEL_OPTIONAL }
}
message_type {
  name: "Order"
  field { name: "id" number: 1 type: TYPE_INT64 label: LABEL_OPTIONAL }
  field { name: "buyer" number: 2 type: TYPE_STRING label: LABEL_OPTIONAL }
  field { name: "state" number: 3 type: TYPE_ENUM type_name: ".shop.State" label: LABEL_OPTIONAL }
  field { name: "items" number: 4 type: TYPE_MESSAGE type_name: ".shop.Item" label: LABEL_REPEATED }
  field {
    name: "tags" number: 5 type: TYPE_MESSAGE type_name: ".shop.Order.TagsEntry"
    label: LABEL_REPEATED
  }
  field {
    name: "placed" number: 6 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp"
    label: LABEL_OPTIONAL
  }
  field {
    name: "note" number: 7 type: TYPE_MESSAGE type_name: ".google.protobuf.StringValue"
    label: LABEL_OPTIONAL
  }
  field { name: "serial" number: 8 type: TYPE_UINT64 label: LABEL_OPTIONAL }
  field { name: "weights" number: 9 type: TYPE_DOUBLE label: LABEL_REPEATED }
  field { name: "card" number: 10 type: TYPE_BYTES label: LABEL_OPTIONAL oneof_index: 0 }
  field { name: "cash" number: 11 type: TYPE_BOOL label: LABEL_OPTIONAL oneof_index: 0 }
  oneof_decl { name: "payment" }
  nested_type {
    name: "TagsEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING label: LABEL_OPTIONAL }
    field { name: "value" number: 2 type: TYPE_INT32 label: LABEL_OPTIONAL }
  }
}
"""


def typed(value):
    """Turns {"decimal": "1.5"} into a decimal and {"hex": "ff"} into bytes, at any depth."""
    match value:
        case {"decimal": text}:
            return decimal.Decimal(text)
        case {"hex": text}:
            return bytes.fromhex(text)
        case dict():
            return {key: typed(item) for key, item in value.items()}
        case list():
            return [typed(item) for item in value]
    return value


def plain(value):
    return value.hex() if isinstance(value, bytes) else str(value)


def connect(url, topic, part):
    """A registry's client and a message's context. Files need none of these slow imports."""
    from confluent_kafka.schema_registry import SchemaRegistryClient
    from confluent_kafka.serialization import SerializationContext

    return SchemaRegistryClient({"url": url}), SerializationContext(topic, part)


def write_avro(url, topic, schema, rows, part="value", references=()):
    from confluent_kafka.schema_registry import Schema, SchemaReference
    from confluent_kafka.schema_registry.avro import AvroSerializer

    client, context = connect(url, topic, part)
    referred = []
    for named in references:
        client.register_schema(named["name"], Schema(json.dumps(named), "AVRO"))
        referred.append(SchemaReference(named["name"], named["name"], 1))
    serialize = AvroSerializer(client, Schema(json.dumps(schema), "AVRO", referred))
    return [serialize(typed(row), context).hex() for row in rows]


def read_avro(url, topic, messages, part="value"):
    from confluent_kafka.schema_registry.avro import AvroDeserializer

    client, context = connect(url, topic, part)
    deserialize = AvroDeserializer(client)
    return [message and deserialize(bytes.fromhex(message), context) for message in messages]


def write_avro_file(path, schema, rows, codec="null", block_bytes=16000):
    with open(path, "wb") as file:
        fastavro.writer(file, schema, typed(rows), codec=codec, sync_interval=block_bytes)


def read_avro_file(path):
    with open(path, "rb") as file:
        reader = fastavro.reader(file)
        return {"codec": reader.codec, "rows": list(reader)}


@functools.cache
def message_class(name):
    pool = descriptor_pool.DescriptorPool()
    for module in timestamp_pb2, wrappers_pb2:
        pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
    for text in COMMON, ORDER:
        pool.Add(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def write_protobuf(url, topic, rows, name="shop.Order"):
    from confluent_kafka.schema_registry.protobuf import ProtobufSerializer

    client, context = connect(url, topic, "value")
    serialize = ProtobufSerializer(message_class(name), client)
    messages = [json_format.ParseDict(row, message_class(name)()) for row in rows]
    return [serialize(message, context).hex() for message in messages]


def write_built_in_types(url, topic):
    """Writes a message whose schema has imports that get no reference."""
    from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
    from google.type import fraction_pb2

    file = descriptor_pb2.FileDescriptorProto(name="shop.proto", syntax="proto3")
    file.dependency.extend(["confluent/types/decimal.proto", fraction_pb2.DESCRIPTOR.name])
    fields = file.message_type.add(name="Shop").field
    fields.add(name="share", number=1, type_name=".google.type.Fraction")
    fields.add(name="price", number=2, type_name=".confluent.type.Decimal")
    added = descriptor_pool.Default().AddSerializedFile(file.SerializeToString())
    shop = message_factory.GetMessageClass(added.message_types_by_name["Shop"])
    client, context = connect(url, topic, "value")
    return [ProtobufSerializer(shop, client)(shop(share={"numerator": 3}), context).hex()]


def read_protobuf(url, topic, messages):
    from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer

    client, context = connect(url, topic, "value")
    deserialize = ProtobufDeserializer(message_class("shop.Order"), schema_registry_client=client)
    parsed = [deserialize(bytes.fromhex(message), context) for message in messages]
    return [json_format.MessageToDict(message) for message in parsed]


def write_protobuf_file(path, rows):
    with open(path, "wb") as file:
        for row in rows:
            message = json_format.ParseDict(row, message_class("shop.Order")())
            proto.serialize_length_prefixed(message, file)


def read_protobuf_file(path):
    with open(path, "rb") as file:
        messages = iter(
            lambda: proto.parse_length_prefixed(message_class("shop.Order"), file), None
        )
        return [json_format.MessageToDict(message) for message in messages]


if __name__ == "__main__":
    results = [globals()[step.pop("do")](**step) for step in json.load(sys.stdin)]
    json.dump(results, sys.stdout, default=plain)
