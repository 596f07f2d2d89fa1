//! Shows the sandbox a copy of each `.env` file that holds a stored secret, without those lines.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use sealpoint_core::dotenv::{self, Statement};
use sealpoint_core::limits::MIB;
use sealpoint_core::text;
use zeroize::Zeroizing;

use crate::variables::is_worth_holding;
use crate::view::View;
use crate::{Recognize, TOKENS, walk};

/// A larger file is covered whole.
const ENV_FILE_BYTES: usize = MIB;
const NAMES: [&str; 4] = [".env", ".envrc", ".flaskenv", ".dev.vars"];
/// These files show which names there are, with made-up values.
const TEMPLATES: [&str; 4] = ["dist", "example", "sample", "template"];
/// Such as `.env.d.ts`, which is code.
const CODE: [&str; 6] = ["cjs", "js", "md", "mjs", "py", "ts"];

/// A file of which the sandbox gets less than all.
pub(crate) struct Covered {
    pub file: PathBuf,
    /// Names and line numbers, or why it is all of the file.
    pub what: String,
}

/// An assignment with all of its lines, or one other line, which has neither name nor value.
struct Piece<'a> {
    line: usize,
    text: &'a str,
    name: &'a str,
    value: Zeroizing<String>,
}

/// `.env`, `.env.local`, `.env~`, `.env-prod`, `prod.env` and the like.
pub(crate) fn is_env_file(name: &OsStr) -> bool {
    // This sees every file of a project, so most must be ruled out without a copy.
    if !matches!(name.as_encoded_bytes(), [b'.', ..] | [.., b'v' | b'V']) {
        return false;
    }
    let name = name.to_string_lossy().to_ascii_lowercase();
    let mut rests = NAMES.iter().filter_map(|start| name.strip_prefix(start));
    let is_code = || name.rsplit('.').next().is_some_and(|ending| CODE.contains(&ending));
    name.ends_with(".env")
        || (rests.any(|rest| !rest.starts_with(char::is_alphabetic)) && !is_code())
}

pub(crate) fn cover(
    view: &mut View,
    files: &[PathBuf],
    recognize: &mut Recognize,
) -> io::Result<Vec<Covered>> {
    let mut covered: Vec<Covered> = Vec::new();
    for named in files {
        let file = &walk::resolve(named).end;
        if !file.exists() || file.is_dir() || !view.shows_real(file) || view.is_named(file) {
            continue;
        }
        if !covered.iter().any(|done| done.file == *file) {
            let what = match read(file).and_then(|text| without_secrets(&text, named, recognize)) {
                Ok((_, held)) if held.is_empty() => continue,
                Ok((rest, held)) => {
                    view.replace(file, rest.as_bytes())?;
                    text::clip(&text::listed(held), 400)
                }
                Err(why) => {
                    view.hide(file);
                    format!("all of it, since {why}")
                }
            };
            covered.push(Covered { file: file.clone(), what });
        }
        // Without its link, the next run would not know the file.
        view.protect_links(named)?;
    }
    Ok(covered)
}

fn read(file: &Path) -> Result<Zeroizing<String>, &'static str> {
    let meta = file.metadata().ok().filter(|meta| meta.is_file()).ok_or("it is no plain file")?;
    let size = usize::try_from(meta.len()).ok().filter(|size| *size <= ENV_FILE_BYTES);
    let size = size.ok_or("it is over 1 MiB")?;
    // A buffer that grows would leave copies behind.
    let mut bytes = Zeroizing::new(Vec::with_capacity(size + 1));
    let read = File::open(file).and_then(|file| file.take(size as u64).read_to_end(&mut bytes));
    read.map_err(|_| "it can't be read")?;
    text::decode(&bytes).or_else(|_| {
        // One comment in an older encoding should not cost the whole file.
        let latin_1 = bytes.iter().filter(|byte| **byte != b'\r').map(|byte| char::from(*byte));
        (!bytes.contains(&0)).then(|| Zeroizing::new(latin_1.collect())).ok_or("it is not text")
    })
}

/// What is left of `text`, and what was taken out.
fn without_secrets(
    text: &str,
    file: &Path,
    recognize: &mut Recognize,
) -> Result<(String, Vec<String>), &'static str> {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let is_template = name.split(['.', '-', '_']).any(|word| TEMPLATES.contains(&word));
    let pieces = pieces(text);
    let doubtful = pieces.iter().map(|piece| piece.may_be_secret(is_template));
    let texts = pieces.iter().flat_map(|piece| [piece.text, &piece.value].map(str::to_owned));
    let Some(answers) = recognize(texts.collect()) else {
        return Ok(without(&pieces, doubtful));
    };
    let is_stored = |(piece, [in_text, in_value]): (&Piece, &[bool; 2])| {
        *in_text || (*in_value && is_worth_holding(piece.name, &piece.value))
    };
    let known: Vec<_> = pieces.iter().zip(answers.as_chunks().0).map(is_stored).collect();
    // A secret may span lines that are no assignment, such as those of a key without quotes.
    let wider = doubtful.zip(&known).map(|(doubtful, known)| doubtful || *known).collect();
    let mut tries = [&known, &wider].into_iter().map(|held| without(&pieces, held.iter().copied()));
    let clean = tries.find(|(rest, _)| recognize(vec![rest.clone()]) == Some(vec![false]));
    clean.ok_or("a stored secret spans its lines")
}

/// Each held piece becomes a comment. An empty assignment would override a placeholder of that name
/// in the environment.
fn without(pieces: &[Piece], held: impl Iterator<Item = bool>) -> (String, Vec<String>) {
    let (mut rest, mut labels) = (String::new(), Vec::new());
    for (piece, is_held) in pieces.iter().zip(held) {
        if is_held {
            let label = piece.label();
            rest += &format!("# {label} is held back from the sandbox\n");
            labels.push(label);
        } else {
            rest += piece.text;
        }
    }
    (rest, labels)
}

/// The names that have a token for a value, for `sp doctor`.
pub fn tokens(file: &Path) -> Vec<String> {
    let text = read(file).unwrap_or_default();
    let mut pieces = pieces(&text);
    pieces.retain(|it| !it.name.is_empty() && TOKENS.is_token(it.name, &it.value));
    pieces.iter().map(Piece::label).collect()
}

fn pieces(text: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    let mut line = 1;
    for Statement { text, assignment, .. } in dotenv::statements(text) {
        let assignment = assignment.ok().filter(|(key, value)| is_name(key, value.expose()));
        let (name, value) =
            assignment.as_ref().map_or(("", &[][..]), |(key, it)| (key, it.expose()));
        let value = Zeroizing::new(String::from_utf8_lossy(value).into_owned());
        pieces.push(Piece { line, text, name, value });
        line += text.matches('\n').count();
    }
    pieces
}

/// The last line of a key in Base64 can look like an assignment of nothing.
fn is_name(key: &str, value: &[u8]) -> bool {
    key.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
        && !(value.is_empty() && TOKENS.in_text(key))
}

impl Piece<'_> {
    fn label(&self) -> String {
        match self.name {
            "" => format!("line {}", self.line),
            name => name.to_owned(),
        }
    }

    fn may_be_secret(&self, is_template: bool) -> bool {
        if self.name.is_empty() {
            return TOKENS.in_text(self.text);
        }
        let comment = self.text.trim_start_matches(['#', ' ']).split_once(" #");
        let in_value = match is_template {
            true => TOKENS.in_text(&self.value),
            false => TOKENS.is_token(self.name, &self.value),
        };
        in_value || comment.is_some_and(|(_, comment)| TOKENS.in_text(comment))
    }
}
