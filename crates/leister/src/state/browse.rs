//! Reading a state without the job's types, with keys as people type them.

use super::View;
use crate::changelog::ledger::StateId;
use crate::codec::key::{self, GROUP_BYTES};
use crate::codec::untyped::Untyped;
use crate::codec::value;
use crate::error::Result;
use serde::Serialize;

#[derive(Debug, Serialize)]
pub(crate) struct UntypedRow {
    pub key: Untyped,
    pub value: Option<Untyped>,
}

impl View {
    /// Reads a key given as JSON or as a bare string. The state's own keys settle whether `42` is a
    /// number or a word.
    fn parse_key(&self, state: StateId, text: &str) -> Result<(Untyped, Vec<u8>)> {
        let key = match serde_json::from_str(text) {
            Ok(key @ Untyped::String(_)) => key,
            Ok(key) if !matches!(self.any_key(state)?, Some(Untyped::String(_))) => key,
            _ => Untyped::String(text.to_owned()),
        };
        let mut bytes = Vec::new();
        key::write_untyped(&key, &mut bytes)?;
        Ok((key, bytes))
    }

    fn any_key(&self, state: StateId) -> Result<Option<Untyped>> {
        self.range(state, &[], None)?.row().map(|row| key::read_row(row.key)).transpose()
    }

    pub fn browse_key(&self, state: StateId, text: &str) -> Result<UntypedRow> {
        let ((key, bytes), mut found) = (self.parse_key(state, text)?, Vec::new());
        let row = [&key::group_of(&bytes).to_be_bytes()[..], &bytes].concat();
        let value =
            self.get(state, &row, &mut found)?.then(|| value::decode(&found)).transpose()?;
        Ok(UntypedRow { key, value })
    }

    /// Gives `visit` the rows from `from` up to but not including `to`, in key order and with their
    /// stored size, until it returns false.
    pub fn browse(
        &self,
        state: StateId,
        from: Option<&str>,
        to: Option<&str>,
        mut visit: impl FnMut(UntypedRow, usize) -> Result<bool>,
    ) -> Result<()> {
        let bound =
            |text: Option<&str>| text.map(|text| Ok(self.parse_key(state, text)?.1)).transpose();
        let (from, to): (Result<_>, Result<_>) = (bound(from), bound(to));
        let mut rows = self.scan(state, &from?.unwrap_or_default(), to?.as_deref())?;
        while let Some(row) = rows.row() {
            if let Some(bytes) = row.value {
                let untyped =
                    UntypedRow { key: key::read_row(row.key)?, value: Some(value::decode(bytes)?) };
                if !visit(untyped, row.key.len() - GROUP_BYTES + bytes.len())? {
                    break;
                }
            }
            rows.advance()?;
        }
        Ok(())
    }
}
