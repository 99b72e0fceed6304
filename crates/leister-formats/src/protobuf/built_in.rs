//! The files beyond `google/protobuf` that a registry has built in, and so gives no reference to.

/// The field numbers of those whose meaning Leister knows: each file's name, its package and its types.
pub(super) const BUILT_IN: [(&str, &str, &str); 5] = [
    (
        "confluent/meta.proto",
        "confluent",
        r#"import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"#,
    ),
    (
        "confluent/type/decimal.proto",
        "confluent.type",
        "message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    ),
    (
        "confluent/types/decimal.proto",
        "confluent.type",
        r#"import public "confluent/type/decimal.proto";"#,
    ),
    (
        "google/type/date.proto",
        "google.type",
        "message Date { int32 year = 1; int32 month = 2; int32 day = 3; }",
    ),
    (
        "google/type/timeofday.proto",
        "google.type",
        "message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
];

/// Whether every registry has the file `name`.
pub(super) fn is_built_in(name: &str) -> bool {
    ["google/protobuf/", "google/type/", "confluent/"].iter().any(|folder| name.starts_with(folder))
}
