//! Documents. A write is numbered after all that it can see, so the last wins whatever the clocks say.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use clickhouse::Row;
use prost::bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::tables::DOCUMENTS;
use super::{ClickHouseStore, successor};

#[derive(Deserialize, Row, Serialize)]
struct Document {
    name: String,
    version: u64,
    removed: bool,
    body: Bytes,
}

impl ClickHouseStore {
    pub(super) fn write_documents(&self, documents: &[(String, Option<Vec<u8>>)]) -> Result<()> {
        let latest: BTreeMap<_, _> = documents.iter().map(|(name, body)| (name, body)).collect();
        for name in latest.keys() {
            ensure!(!name.contains('\0'), "the name of the document {name:?} holds a NUL");
        }
        if latest.is_empty() {
            return Ok(());
        }
        let sql = format!("SELECT max(version) FROM {}", self.connection.name(DOCUMENTS.name));
        let version = successor(self.connection.value(&sql)?);
        let rows = latest.into_iter().map(|(name, body)| Document {
            name: name.clone(),
            version,
            removed: body.is_none(),
            body: body.clone().unwrap_or_default().into(),
        });
        self.connection.insert(DOCUMENTS.name, &Vec::from_iter(rows))
    }

    /// The documents whose names meet a condition, in order of name.
    pub(super) fn read_documents(&self, condition: &str) -> Result<Vec<(String, Vec<u8>)>> {
        let rows: Vec<Document> = self.connection.rows(&format!(
            "SELECT name, version, removed, body FROM {} WHERE {condition} \
             ORDER BY name, version DESC LIMIT 1 BY name",
            self.connection.name(DOCUMENTS.name),
        ))?;
        Ok(rows.into_iter().filter(|it| !it.removed).map(|it| (it.name, it.body.into())).collect())
    }
}
