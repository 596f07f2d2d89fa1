//! The files that a drill leaves. Each carries the run's id, and none a credential.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use sealpoint_core::limits::DRILL_KEPT_CHARS;
use sealpoint_core::redact::Redactor;
use sealpoint_core::sync::hold;
use sealpoint_core::text;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::report::Report;
use crate::{html, junit};

/// Distinct credentials that are remembered in order to keep them out of the files.
const CREDENTIALS: usize = 256;
const REPORTS: [&str; 3] = ["report.json", "report.html", "junit.xml"];
pub const TRANSCRIPT: &str = "transcript.jsonl";
pub const ARRIVALS: &str = "receiver-events.jsonl";
pub const JOURNAL: &str = "journal.jsonl";
pub const VERIFICATION: &str = "audit-verify.txt";

pub struct Evidence {
    pub run_id: String,
    folder: Option<PathBuf>,
    credentials: Mutex<(Vec<Vec<u8>>, Redactor)>,
    /// The first write that failed. Held across each write, so that lines stay whole.
    failure: Mutex<Option<io::Error>>,
}

impl Evidence {
    /// Replaces an earlier drill's files in `folder`. Without a folder nothing is kept.
    pub fn begin(folder: Option<&Path>) -> io::Result<Self> {
        let run_id = format!("drill-{}", hex::encode(sealpoint_core::id::random::<6>()));
        let folder = folder.map(std::path::absolute).transpose()?;
        if let Some(folder) = &folder {
            fs::create_dir_all(folder)?;
            REPORTS.iter().for_each(|report| drop(fs::remove_file(folder.join(report))));
            for stream in [TRANSCRIPT, ARRIVALS, JOURNAL, VERIFICATION] {
                File::create(folder.join(stream))?;
            }
        }
        let credentials = Mutex::new((Vec::new(), Redactor::new([])));
        let evidence = Self { run_id, folder, credentials, failure: Mutex::new(None) };
        evidence.write(VERIFICATION, &format!("run_id: {}", evidence.run_id));
        Ok(evidence)
    }

    /// Where a copy of the audit log called `name` can be retained.
    pub fn log_copy(&self, name: &str) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(format!("audit-{}", self.run_id)).join(name))
    }

    /// Keeps a credential, with or without its scheme, out of all that is written from now on.
    pub fn withhold(&self, credential: &[u8]) {
        let token = credential.splitn(2, |byte| *byte == b' ').last().unwrap_or(credential);
        let (known, redactor) = &mut *hold(&self.credentials);
        if known.len() < CREDENTIALS && !known.iter().any(|known| known == token) {
            known.push(token.to_vec());
            *redactor = Redactor::new(known.iter().map(Vec::as_slice));
        }
    }

    pub fn scrub(&self, said: &str) -> String {
        hold(&self.credentials).1.scrub_text(said.to_owned())
    }

    /// What a gateway said, as it may be kept: scrubbed, and only then cut short.
    pub fn keep(&self, said: &str) -> String {
        text::clip(&self.scrub(said), DRILL_KEPT_CHARS)
    }

    /// Appends an object, whose text from outside has been scrubbed.
    pub fn append(&self, stream: &str, fields: &impl Serialize) {
        let mut row = Map::from_iter([("run_id".to_owned(), json!(self.run_id))]);
        if let Value::Object(fields) = json!(fields) {
            row.extend(fields);
        }
        self.write(stream, &text::json(&Value::Object(row).to_string()));
    }

    pub fn write(&self, stream: &str, line: &str) {
        let Some(folder) = &self.folder else { return };
        let mut failure = hold(&self.failure);
        let file = File::options().append(true).open(folder.join(stream));
        if let Err(error) = file.and_then(|mut file| file.write_all(format!("{line}\n").as_bytes()))
        {
            failure.get_or_insert(error);
        }
    }

    /// Writes the reports, and tells whether all the evidence is on the disk.
    pub fn conclude(&self, report: &Report) -> io::Result<()> {
        let Some(folder) = &self.folder else { return Ok(()) };
        let json = text::json(&serde_json::to_string_pretty(report)?) + "\n";
        let texts = [json, html::render(report), junit::render(report)];
        for (name, text) in REPORTS.iter().zip(texts) {
            fs::write(folder.join(name), text)?;
        }
        hold(&self.failure).take().map_or(Ok(()), Err)
    }
}
