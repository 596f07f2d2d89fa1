//! A cluster's extract: one extract for each chain, their lines merged, and a signed list of them.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use sealpoint_core::cluster::ReplicaId;
use sealpoint_core::limits::{CHECKPOINT_BYTES, ROW_BYTES};
use sealpoint_core::time::Time;
use sealpoint_os::file::{start_of_regular, sync_folder};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::check::{self, Contents, ExtractReport};
use super::line::Plaintext;
use super::write::{Output, check_destination, claim, refuse, write_chain};
use super::{Period, ROWS, STATEMENT};
use crate::error::LogError;
use crate::journal::{CHAINS, Chain, Chains};
use crate::keys::{AuditKeys, PublicKeys, Signature};
use crate::row::{self, Hash};
use crate::segment;
use crate::verify::{Expected, Report};
use crate::walk::{Fault, Walk};

pub(super) const FORMAT: u32 = 2;
const PARTS: &str = "chains";
/// Room for a line with every character escaped.
const LINE_BYTES: u64 = 8 * ROW_BYTES as u64;

/// What the owner signs: these are all the chains, and these their statements.
#[derive(Serialize, Deserialize)]
struct List {
    format: u32,
    keys: PublicKeys,
    chains: Vec<Part>,
    signature: Signature,
}

#[derive(Serialize, Deserialize)]
struct Part {
    replica: Option<ReplicaId>,
    statement_sha256: Hash,
}

impl List {
    fn text(&self) -> String {
        let part = |it: &Part| format!(" {} {}", folder(it.replica.as_ref()), it.statement_sha256);
        let parts: String = self.chains.iter().map(part).collect();
        format!("sealpoint audit 1 extract {} {}{parts}", self.format, self.keys.fingerprint())
    }
}

fn folder(replica: Option<&ReplicaId>) -> &str {
    replica.map_or("own", ReplicaId::as_str)
}

impl Part {
    fn dir(&self, extract: &Path) -> PathBuf {
        extract.join(PARTS).join(folder(self.replica.as_ref()))
    }
}

fn statement_digest(dir: &Path) -> Hash {
    let bytes = start_of_regular(&dir.join(STATEMENT), CHECKPOINT_BYTES).unwrap_or_default();
    Hash::of(Sha256::new().chain_update(bytes))
}

/// What an extract holds of one replica's chain.
#[derive(Debug, Serialize)]
pub struct OfChain<T> {
    pub replica: Option<String>,
    #[serde(flatten)]
    pub found: T,
}

/// As [`super::write`], for all of a home's chains. Also gives the contents of each, if there are several.
pub fn write_all(
    chains: &Chains,
    archives: &[PathBuf],
    to: &Path,
    period: Period,
    keys: &AuditKeys,
) -> Result<(Contents, Vec<OfChain<Contents>>), LogError> {
    if let Some(id) = chains.missing.first() {
        let name = id.name();
        return refuse(format!("this home lacks the log of replica {name}; see `sp audit verify`"));
    }
    if let [only] = chains.all.as_slice() {
        return Ok((super::write(&only.dir, archives, to, period, keys)?, Vec::new()));
    }
    check_destination(to)?;
    claim(to, &to.join(PARTS))?;
    let written = fill(chains, archives, to, period, keys);
    if written.is_err() {
        let _ = fs::remove_file(to.join(STATEMENT));
        let _ = fs::remove_file(to.join(ROWS));
        let _ = fs::remove_dir_all(to.join(PARTS));
    }
    written
}

fn fill(
    chains: &Chains,
    archives: &[PathBuf],
    to: &Path,
    period: Period,
    keys: &AuditKeys,
) -> Result<(Contents, Vec<OfChain<Contents>>), LogError> {
    let (mut parts, mut each) = (Vec::new(), Vec::new());
    for chain in &chains.all {
        let mut earlier = Vec::new();
        for archive in archives {
            let is_its = chains.continuing(archive)?.is_some_and(|it| it.dir == chain.dir);
            earlier.extend(is_its.then(|| archive.clone()));
        }
        let dir = to.join(PARTS).join(folder(chain.replica.as_ref()));
        let found = write_chain(chain, &earlier, &dir, period, keys).map_err(|it| of(chain, it))?;
        each.push(OfChain { replica: chain.name().map(str::to_owned), found });
        let statement_sha256 = statement_digest(&dir);
        parts.push(Part { replica: chain.replica.clone(), statement_sha256 });
    }
    let mut rows = Output::create(to.join(ROWS))?;
    merge(to, &parts, |line| rows.add(line))?;
    rows.finish()?;
    let signature = Signature([0; 64]);
    let mut list = List { format: FORMAT, keys: keys.public(), chains: parts, signature };
    list.signature = keys.sign(&list.text());
    segment::publish(to, STATEMENT, (row::json(&list) + "\n").as_bytes())?;
    let _ = sync_folder(&to.join(".."));
    let total = total(each.iter().map(|it| &it.found));
    Ok((total.map_or_else(|| refuse("the home has no log".into()), Ok)?, each))
}

fn of(chain: &Chain, error: LogError) -> LogError {
    match error {
        LogError::Unextractable(why) => {
            LogError::Unextractable(format!("in {}, {why}", chain.title()))
        }
        LogError::ForeignKey => LogError::Unextractable(format!(
            "{} is not under this vault's keys; see `sp audit verify`",
            chain.title()
        )),
        error => error,
    }
}

/// Row numbers belong to one chain, so the sum has none.
fn total<'a>(each: impl Iterator<Item = &'a Contents>) -> Option<Contents> {
    let unnumbered =
        |it: &Contents| Contents { first_row: 0, last_row: 0, log_first_row: 1, ..*it };
    each.map(unnumbered).reduce(|sum, more| Contents {
        made: sum.made.min(more.made),
        entries: sum.entries + more.entries,
        keyless: sum.keyless + more.keyless,
        outside_period: sum.outside_period + more.outside_period,
        unreadable: sum.unreadable + more.unreadable,
        ..sum
    })
}

struct Input {
    path: PathBuf,
    file: BufReader<File>,
    /// Empty at the end.
    line: Vec<u8>,
    time: Option<Time>,
}

impl Input {
    fn open(path: PathBuf) -> Result<Self, LogError> {
        let file = BufReader::new(File::open(&path).map_err(LogError::io("read", &path))?);
        let mut input = Self { path, file, line: Vec::new(), time: None };
        input.advance().map(|()| input)
    }

    fn advance(&mut self) -> Result<(), LogError> {
        self.line.clear();
        let read = self.file.by_ref().take(LINE_BYTES).read_until(b'\n', &mut self.line);
        read.map_err(LogError::io("read", &self.path))?;
        self.time = Plaintext::read(self.line.trim_ascii_end()).map(|plain| plain.time);
        Ok(())
    }
}

/// Gives `take` the lines of all parts, each with its replica: always the oldest of their next ones.
fn merge(
    dir: &Path,
    parts: &[Part],
    mut take: impl FnMut(&str) -> Result<(), LogError>,
) -> Result<(), LogError> {
    let mut inputs = Vec::new();
    for part in parts {
        let name = json!(part.replica.as_ref().map(ReplicaId::name));
        inputs.push((name, Input::open(part.dir(dir).join(ROWS))?));
    }
    loop {
        let waiting = inputs.iter_mut().filter(|(_, input)| !input.line.is_empty());
        let Some((name, input)) = waiting.min_by_key(|(_, input)| input.time) else {
            return Ok(());
        };
        let fields = String::from_utf8_lossy(input.line.strip_suffix(b"}\n").unwrap_or_default());
        take(&format!("{fields},\"replica\":{name}}}\n"))?;
        input.advance()?;
    }
}

/// Whether the extract in `dir` says that it has this format.
pub(super) fn is_meant(dir: &Path) -> bool {
    let bytes = start_of_regular(&dir.join(STATEMENT), CHECKPOINT_BYTES).unwrap_or_default();
    let fields: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
    fields.get("format") == Some(&json!(FORMAT)) && fields.get("chains").is_some()
}

pub(super) fn verify(
    dir: &Path,
    expected: &Expected,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<ExtractReport, LogError> {
    let mut report = ExtractReport { log: Report::default(), extract: None, chains: Vec::new() };
    let fault = check_parts(dir, expected, progress, &mut report)?;
    if fault.is_none() {
        report.extract = total(report.chains.iter().filter_map(|it| it.found.extract.as_ref()));
    }
    (report.log.ok, report.log.fault) = (fault.is_none(), fault);
    Ok(report)
}

fn check_parts(
    dir: &Path,
    expected: &Expected,
    progress: &mut dyn FnMut(u64, u64),
    report: &mut ExtractReport,
) -> Result<Option<Fault>, LogError> {
    let fault = |what: String| Ok(Some(Fault::general(what)));
    let bytes = start_of_regular(&dir.join(STATEMENT), CHECKPOINT_BYTES).unwrap_or_default();
    let list = serde_json::from_slice::<List>(&bytes).ok();
    let Some(list) = list.filter(|it| (1..=CHAINS + 1).contains(&it.chains.len())) else {
        return fault(format!("{STATEMENT} is damaged"));
    };
    if !list.keys.signed(&list.text(), &list.signature) {
        return fault(format!("{STATEMENT} was changed: its signature is false"));
    }
    let key = list.keys.fingerprint();
    report.log.key = Some(key);
    let mut checkpoint = expected.checkpoint.clone();
    for part in &list.chains {
        let (dir, id) = (part.dir(dir), folder(part.replica.as_ref()));
        if statement_digest(&dir) != part.statement_sha256 {
            return fault(format!("{PARTS}/{id} is missing, or is not the one that was signed"));
        }
        let mut own = Expected::default();
        if let Some(given) = &checkpoint
            && has_log(&dir.join(super::LOG), given.log)?
        {
            own.checkpoint = checkpoint.take();
        }
        let found = check::verify_chain(&dir, &own, &mut *progress)?;
        let failed = found.log.fault.clone();
        let replica = part.replica.as_ref().map(|id| id.name().to_owned());
        report.chains.push(OfChain { replica, found });
        if let Some(failed) = failed {
            let reason = format!("in {PARTS}/{id}, {}", failed.reason);
            return Ok(Some(Fault { reason, ..failed }));
        }
    }
    // Only a chain that has come as far as the list's key shows that it replaced an earlier one.
    let current = || report.chains.iter().map(|it| &it.found.log).filter(|it| it.key == Some(key));
    let given = expected.checkpoint.as_ref().map(|it| it.key);
    for wanted in expected.key.into_iter().chain(given) {
        if wanted != key && !current().any(|log| log.knows(wanted)) {
            return fault(format!("the extract's key is {key}, not {wanted}"));
        }
    }
    if checkpoint.is_some() {
        return fault("the given checkpoint is of none of its chains".into());
    }
    check_merged(dir, &list.chains)
}

fn has_log(dir: &Path, log: row::LogId) -> Result<bool, LogError> {
    for segment in segment::Segment::list(dir)? {
        if Walk::begin(dir, segment)?.is_ok_and(|walk| walk.header.log == log) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn check_merged(dir: &Path, parts: &[Part]) -> Result<Option<Fault>, LogError> {
    if !dir.join(ROWS).is_file() {
        return Ok(Some(Fault::general(format!("{ROWS} is missing"))));
    }
    let (mut given, mut lines, mut differs) = (Input::open(dir.join(ROWS))?, 0, None);
    merge(dir, parts, |line| {
        lines += 1;
        differs = differs.or((given.line != line.as_bytes()).then_some(lines));
        given.advance()
    })?;
    Ok(differs.or((!given.line.is_empty()).then_some(lines + 1)).map(|line| Fault {
        file: Some(ROWS.to_owned()),
        line: Some(line),
        ..Fault::general("a line is changed, added, missing or out of order")
    }))
}
