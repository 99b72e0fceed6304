//! The standard messages that stand for one scalar, such as `google.protobuf.Timestamp`.

use crate::data::text::ParseError;
use crate::data::types::{self, Type};
use crate::data::{Value, time};
use crate::scalar::{Conversion, MILLISECOND_NS, SECOND_NS, Scalar, twos_complement};
use arrow::datatypes::TimeUnit;
use jiff::tz::TimeZone;
use prost_reflect::{DynamicMessage, FieldDescriptor, MessageDescriptor, Value as ProtoValue};

const WRAPPERS: [&str; 9] =
    ["Bool", "Bytes", "Double", "Float", "Int32", "Int64", "String", "UInt32", "UInt64"];

/// The field of a wrapper, such as `google.protobuf.StringValue`.
pub(super) fn wrapped(message: &MessageDescriptor) -> Option<FieldDescriptor> {
    let kind = message.full_name().strip_prefix("google.protobuf.")?.strip_suffix("Value")?;
    message
        .get_field(1)
        .filter(|field| WRAPPERS.contains(&kind) && field.kind().as_message().is_none())
}

#[derive(Clone, Copy)]
pub(super) enum WellKnown {
    Timestamp,
    Date,
    Time,
    Decimal,
}

impl WellKnown {
    pub fn of(message: &MessageDescriptor) -> Option<Self> {
        match message.full_name() {
            "google.protobuf.Timestamp" => Some(Self::Timestamp),
            "google.type.Date" => Some(Self::Date),
            "google.type.TimeOfDay" => Some(Self::Time),
            "confluent.type.Decimal" => Some(Self::Decimal),
            _ => None,
        }
    }

    /// The type of a column that holds its values. Each decimal has a scale of its own.
    pub fn column_type(self) -> Type {
        match self {
            Self::Timestamp => types::timestamp(TimeUnit::Microsecond, true),
            Self::Date => Type::Date32,
            Self::Time => types::TIME,
            Self::Decimal => Type::Utf8,
        }
    }

    pub fn read(self, message: &DynamicMessage) -> Result<Scalar<'static>, ParseError> {
        let part = |number| match message.get_field_by_number(number).as_deref() {
            Some(ProtoValue::I32(part)) => i128::from(*part),
            Some(ProtoValue::I64(part)) => i128::from(*part),
            _ => 0,
        };
        let second_ns = i128::from(SECOND_NS);
        Ok(match self {
            Self::Timestamp => Scalar::Timestamp {
                count: part(1) * second_ns + part(2),
                tick_ns: 1,
                is_instant: true,
            },
            Self::Time => {
                let seconds = (part(1) * 60 + part(2)) * 60 + part(3);
                Scalar::Time { count: seconds * second_ns + part(4), tick_ns: 1 }
            }
            Self::Date => {
                let [year, month, day] = [1, 2, 3].map(part);
                let days = || {
                    let date = jiff::civil::Date::new(
                        year.try_into().ok()?,
                        month.try_into().ok()?,
                        day.try_into().ok()?,
                    );
                    time::from_local(date.ok()?.into(), &Type::Date32, &TimeZone::UTC)
                };
                let reason = || format!("{year}-{month}-{day} is not a DATE; read it as a ROW");
                Scalar::Date { days: days().ok_or_else(|| ParseError::new(reason()))?.into() }
            }
            Self::Decimal => {
                let digits = message.get_field_by_number(1);
                let digits = digits.as_deref().and_then(ProtoValue::as_bytes);
                Scalar::decimal(digits.map_or(&[], |digits| digits), part(3) as i32)?
            }
        })
    }

    /// Whether values of the type `from` can be written as this.
    pub fn takes(self, from: &Type) -> bool {
        matches!(
            (self, from),
            (Self::Timestamp, Type::Timestamp(..))
                | (Self::Date, Type::Date32)
                | (Self::Time, Type::Time32(_))
                | (Self::Decimal, Type::Decimal128(..))
        )
    }

    /// The fields, from the first, for a value of a type that this [takes](Self::takes).
    pub fn write(
        self,
        value: &Value,
        from: &Type,
        conversion: &Conversion,
    ) -> Option<Vec<ProtoValue>> {
        use ProtoValue::{Bytes, I32, I64, U32};
        let local = || time::to_local(value.as_int()?, from, &TimeZone::UTC);
        Some(match self {
            Self::Timestamp => {
                let time_ns = i128::from(value.as_int()?) * i128::from(time::tick_ns(from));
                let to = types::timestamp(TimeUnit::Nanosecond, true);
                let time_ns = conversion.timestamp(time_ns, time::is_instant(from), &to, from)?;
                let seconds = time_ns.div_euclid(SECOND_NS.into()).try_into().ok()?;
                vec![I64(seconds), I32(time_ns.rem_euclid(SECOND_NS.into()) as i32)]
            }
            Self::Date => {
                let date = local()?;
                vec![I32(date.year().into()), I32(date.month().into()), I32(date.day().into())]
            }
            Self::Time => {
                let (time, nanos) = (local()?, value.as_int()? % 1000 * MILLISECOND_NS);
                let parts = [time.hour(), time.minute(), time.second()].map(i32::from);
                parts.into_iter().chain([nanos as i32]).map(I32).collect()
            }
            Self::Decimal => {
                let (precision, scale) = types::exact(from)?;
                vec![
                    Bytes(twos_complement(value.as_wide()?).into()),
                    U32(precision as u32),
                    I32(scale),
                ]
            }
        })
    }
}
