//! Shows the sandbox a copy of each `.env` file that holds a stored secret, without those lines.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use sealpoint_core::limits::MIB;
use sealpoint_core::text;
use sealpoint_os::file;
use zeroize::Zeroizing;

use super::stored::{self, Stored};
use super::view::View;
use super::walk;
use crate::secret::dotenv;
use crate::setup::token;
use crate::text_file;

/// A larger file is covered whole.
const ENV_FILE_BYTES: usize = MIB;
/// How far the end of a quoted value is looked for.
const VALUE_LINES: usize = 200;
const NAMES: [&str; 4] = [".env", ".envrc", ".flaskenv", ".dev.vars"];
/// These files show which names there are, with made-up values.
const TEMPLATES: [&str; 4] = ["dist", "example", "sample", "template"];
/// Such as `.env.d.ts`, which is code.
const CODE: [&str; 6] = ["cjs", "js", "md", "mjs", "py", "ts"];

/// A file of which the sandbox gets less than all.
pub struct Covered {
    pub file: PathBuf,
    /// Names and line numbers, or why it is all of the file.
    pub what: String,
}

/// An assignment with all of its lines, or one other line.
struct Piece<'a> {
    line: usize,
    text: &'a str,
    /// A name and its value, also where they are commented out.
    assignment: Option<(String, Zeroizing<String>)>,
}

/// `.env`, `.env.local`, `.env~`, `.env-prod`, `prod.env` and the like.
pub fn is_named_so(name: &OsStr) -> bool {
    let name = name.to_string_lossy().to_ascii_lowercase();
    let mut rests = NAMES.iter().filter_map(|start| name.strip_prefix(start));
    let is_code = || name.rsplit('.').next().is_some_and(|ending| CODE.contains(&ending));
    name.ends_with(".env")
        || (rests.any(|rest| !rest.starts_with(char::is_alphabetic)) && !is_code())
}

pub fn cover(view: &mut View, files: &[PathBuf], stored: &mut Stored) -> io::Result<Vec<Covered>> {
    let mut covered: Vec<Covered> = Vec::new();
    for named in files {
        let way = walk::follow(named);
        let file = &way.end;
        if !file.exists() || file.is_dir() || !view.shows_real(file) || view.is_named(file) {
            continue;
        }
        if !covered.iter().any(|done| done.file == *file) {
            let what = match read(file).and_then(|text| without_secrets(&text, named, stored)) {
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
        way.links.iter().try_for_each(|link| view.fix_link(link))?;
    }
    Ok(covered)
}

fn read(file: &Path) -> Result<Zeroizing<String>, &'static str> {
    let meta = file.metadata().ok().filter(|meta| meta.is_file()).ok_or("it is no plain file")?;
    let size = usize::try_from(meta.len()).ok().filter(|size| *size <= ENV_FILE_BYTES);
    let size = size.ok_or("it is over 1 MiB")?;
    text_file::read(file, size).or_else(|_| {
        // One comment in an older encoding should not cost the whole file.
        let bytes = Zeroizing::new(file::start_of(file, size).map_err(|_| "it can't be read")?);
        let latin_1 = bytes.iter().filter(|byte| **byte != b'\r').map(|byte| char::from(*byte));
        if bytes.contains(&0) {
            Err("it is not text")
        } else {
            Ok(Zeroizing::new(latin_1.collect()))
        }
    })
}

/// What is left of `text`, and what was taken out.
fn without_secrets(
    text: &str,
    file: &Path,
    stored: &mut Stored,
) -> Result<(String, Vec<String>), &'static str> {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let is_template = name.split(['.', '-', '_']).any(|word| TEMPLATES.contains(&word));
    let pieces = pieces(text);
    let doubtful = pieces.iter().map(|piece| piece.may_be_secret(is_template));
    let texts = pieces.iter().flat_map(|piece| [piece.text, piece.value()].map(str::to_owned));
    let Some(answers) = stored.recognize(texts.collect()) else {
        return Ok(without(&pieces, doubtful));
    };
    let is_stored = |(piece, [in_text, in_value]): (&Piece, &[bool; 2])| {
        *in_text || (*in_value && stored::is_worth_holding(piece.name(), piece.value()))
    };
    let known: Vec<_> = pieces.iter().zip(answers.as_chunks().0).map(is_stored).collect();
    // A secret may span lines that are no assignment, such as those of a key without quotes.
    let wider = doubtful.zip(&known).map(|(doubtful, known)| doubtful || *known).collect();
    let mut tries = [&known, &wider].into_iter().map(|held| without(&pieces, held.iter().copied()));
    let clean = tries.find(|(rest, _)| stored.recognize(vec![rest.clone()]) == Some(vec![false]));
    clean.ok_or("a stored secret spans its lines")
}

/// A comment takes the place of each, so that a variable of that name, such as a placeholder, counts.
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
    pieces.retain(|it| it.assignment.is_some() && token::is_token(it.name(), it.value()));
    pieces.iter().map(Piece::label).collect()
}

/// Goes on past a line that is no assignment, as in a script for direnv.
fn pieces(text: &str) -> Vec<Piece<'_>> {
    let (mut pieces, mut rest, mut line) = (Vec::new(), text, 1);
    while let Some(first) = rest.split_inclusive('\n').next() {
        let uncommented = first.trim_start().strip_prefix('#').map(|it| it.trim_start_matches('#'));
        let may_go_on = uncommented.is_none() && first.contains(['"', '\'', '`']);
        let lines = rest.split_inclusive('\n').take(if may_go_on { VALUE_LINES } else { 1 });
        let mut ends = lines.scan(0, |end, line| {
            *end += line.len();
            Some((*end, line))
        });
        let whole = ends.find_map(|(end, last)| {
            let text = rest.get(..end).filter(|_| !may_go_on || last.contains(['"', '\'', '`']))?;
            Some((text, assignment(uncommented.unwrap_or(text))?))
        });
        let (text, assignment) = whole.map_or((first, None), |(text, it)| (text, Some(it)));
        pieces.push(Piece { line, text, assignment });
        line += text.matches('\n').count();
        rest = rest.get(text.len()..).unwrap_or_default();
    }
    pieces
}

fn assignment(text: &str) -> Option<(String, Zeroizing<String>)> {
    let entry = dotenv::entries(text).ok()?.into_iter().next()?;
    let value = Zeroizing::new(String::from_utf8_lossy(entry.value.expose()).into_owned());
    // The last line of a key can look like an assignment.
    let is_name = entry.key.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
    (is_name && !(value.is_empty() && token::in_text(&entry.key))).then_some((entry.key, value))
}

impl Piece<'_> {
    fn name(&self) -> &str {
        self.assignment.as_ref().map_or("", |(name, _)| name)
    }

    fn value(&self) -> &str {
        self.assignment.as_ref().map_or("", |(_, value)| value)
    }

    fn label(&self) -> String {
        match self.name() {
            "" => format!("line {}", self.line),
            name => name.to_owned(),
        }
    }

    fn may_be_secret(&self, is_template: bool) -> bool {
        if self.assignment.is_none() {
            return token::in_text(self.text);
        }
        let comment = self.text.trim_start_matches(['#', ' ']).split_once(" #");
        let in_value = match is_template {
            true => token::in_text(self.value()),
            false => token::is_token(self.name(), self.value()),
        };
        in_value || comment.is_some_and(|(_, comment)| token::in_text(comment))
    }
}
