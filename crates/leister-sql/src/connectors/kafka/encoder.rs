//! Encoding batches as Kafka's messages.

use super::part::Part;
use arrow::array::UInt32Array;
use arrow::compute::take_record_batch;
use leister::{ChunkOutput, Error, ErrorKind, Result};
use leister_connect::kafka::Outgoing;
use leister_formats::{Batch, Encoder, TableError};

/// How many rows are encoded at once after one is refused, since an encoder may prepare all that it
/// is given, and may refuse many.
const ROWS_AFTER_A_REFUSAL: usize = 16;

/// One row as a message.
#[derive(Clone, Default)]
pub(super) struct Encoded {
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
}

impl Encoded {
    pub fn fill(&self, message: &mut Outgoing) {
        if let Some(key) = &self.key {
            message.key(key);
        }
        if let Some(value) = &self.value {
            message.value(value);
        }
    }
}

/// Writes a key or a value.
struct PartEncoder {
    encoder: Box<dyn Encoder>,
    /// The indexes in a batch of the part's columns.
    places: Vec<usize>,
}

impl PartEncoder {
    fn new(part: &Part) -> Result<Self, TableError> {
        Ok(Self { encoder: part.format.format.encoder()?, places: part.places.clone() })
    }

    /// Calls `write` with the index of each of `rows`, and with its bytes or why it is refused.
    fn encode(
        &self,
        batch: &Batch,
        rows: &[u32],
        is_rehearsal: bool,
        mut write: impl FnMut(usize, Result<Option<&[u8]>>),
    ) -> Result<()> {
        let mut columns = batch.rows.project(&self.places).map_err(Error::failed)?;
        if rows.len() < columns.num_rows() {
            let indexes = UInt32Array::from(rows.to_vec());
            columns = take_record_batch(&columns, &indexes).map_err(Error::failed)?;
        }
        let mut next = 0;
        let mut step = rows.len();
        while next < rows.len() {
            let (start, end) = (next, rows.len().min(next + step));
            let changes =
                rows[start..end].iter().filter_map(|&row| batch.changes.get(row as usize));
            let rest = columns.slice(start, end - start).into();
            let rest = &Batch { changes: changes.copied().collect(), ..rest };
            let take = &mut |bytes: Option<&[u8]>| {
                write(rows[next] as usize, Ok(bytes));
                next += 1;
            };
            let encoded = if is_rehearsal {
                self.encoder.rehearse(rest, take)
            } else {
                self.encoder.encode(rest, take)
            };
            match encoded {
                Ok(()) => next = end,
                Err(error)
                    if error.kind() == ErrorKind::Input && error.record() == Some(next - start) =>
                {
                    write(rows[next] as usize, Err(error));
                    (next, step) = (next + 1, ROWS_AFTER_A_REFUSAL);
                }
                Err(error) => {
                    let row = error.record().and_then(|at| rows.get(start + at));
                    return Err(row
                        .into_iter()
                        .fold(error, |error, &row| error.for_record(row as usize)));
                }
            }
        }
        Ok(())
    }
}

/// Encodes rows into the keys and values of messages.
pub(super) struct MessageEncoder {
    key: Option<PartEncoder>,
    value: PartEncoder,
    /// Whether a deletion is a tombstone.
    is_upsert: bool,
}

impl MessageEncoder {
    pub fn new(key: Option<&Part>, value: &Part, is_upsert: bool) -> Result<Self, TableError> {
        let key = key.map(PartEncoder::new).transpose()?;
        Ok(Self { key, value: PartEncoder::new(value)?, is_upsert })
    }

    /// Emits a message for each row, and rejects the rows that a format refuses.
    pub fn encode(&self, batch: &Batch, out: &mut ChunkOutput<Encoded>) -> Result<()> {
        let mut rows = Vec::from_iter(0..batch.rows.num_rows() as u32);
        let mut messages = vec![Ok(Encoded::default()); rows.len()];
        let mut fill = |row: usize, bytes: Result<Option<&[u8]>>, is_key: bool| match (
            &mut messages[row],
            bytes,
        ) {
            (Ok(message), Ok(bytes)) if is_key => message.key = bytes.map(Vec::from),
            (Ok(message), Ok(bytes)) => message.value = bytes.map(Vec::from),
            (message @ Ok(_), Err(error)) => *message = Err(error),
            (Err(_), _) => {}
        };
        if let Some(key) = &self.key {
            key.encode(batch, &rows, out.is_rehearsal(), |row, bytes| fill(row, bytes, true))?;
        }
        // The row of a tombstone has only its key, which the value's schema may not allow.
        rows.retain(|&row| !(self.is_upsert && batch.change(row as usize).retracts()));
        self.value
            .encode(batch, &rows, out.is_rehearsal(), |row, bytes| fill(row, bytes, false))?;
        for (row, message) in messages.into_iter().enumerate() {
            match message {
                Ok(message) => out.emit(row, message),
                Err(error) => out.reject(row, error),
            }
        }
        Ok(())
    }
}
