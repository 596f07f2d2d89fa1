//! The `cel` crate's parser, kept from input that it can't take.
//!
//! This is its hand-written parser, which needs far less stack than the generated one.

use cel::common::ast::IdedExpr;
use cel::parser::{ParseErrors, PrattParser};

use super::{CONDITION_BYTES, CONDITION_DEPTH, Mistake};
use crate::text;

pub(crate) fn is_cel(source: &str) -> bool {
    parse(source).is_ok()
}

pub(super) fn parse(source: &str) -> Result<IdedExpr, Mistake> {
    if source.len() > CONDITION_BYTES {
        let why = format!("it is longer than {CONDITION_BYTES} bytes; split it over several rules");
        return Err(Mistake { at: 0, why });
    }
    if let Some(at) = source.chars().position(|c| c.is_control() && c != '\t') {
        return Err(Mistake { at, why: "write it on one line, with no control character".into() });
    }
    let mistake = |errors| first_mistake(source, &errors);
    let parsed = run(&in_ascii(source)).map_err(mistake)?;
    if source.is_ascii() { Ok(parsed) } else { run(source).map_err(mistake) }
}

/// How many characters come before the node `id`. The parser tells only of a text that it refuses.
pub(super) fn place(source: &str, id: u64) -> usize {
    let errors = run(&format!("{}\n)", in_ascii(source))).err().map(|it| it.errors);
    let info = errors.into_iter().flatten().find_map(|error| error.source_info);
    info.and_then(|info| info.offset_for(id)).map_or(0, |(start, _)| start as usize)
}

fn run(source: &str) -> Result<IdedExpr, ParseErrors> {
    PrattParser::new().max_recursion_depth(CONDITION_DEPTH as u16).parse(source)
}

/// The lexer counts and cuts by bytes. A `$` is as wrong outside a string as what it stands for.
fn in_ascii(source: &str) -> String {
    source.chars().map(|c| if c.is_ascii() { c } else { '$' }).collect()
}

pub(super) fn too_deep() -> String {
    format!("it nests deeper than {CONDITION_DEPTH} levels; simplify it")
}

fn first_mistake(source: &str, errors: &ParseErrors) -> Mistake {
    let (column, said) = errors.errors.first().map_or((0, ""), |it| (it.pos.1, it.msg.as_str()));
    let at = usize::try_from(column - 1).unwrap_or(0);
    let rest: String = source.chars().skip(at).collect::<String>().to_lowercase();
    let why = if said.contains("recursion limit") {
        too_deep()
    } else if said.contains("has()") {
        r#"has() takes a field, as in has(body.x); for other names, write "X-Y" in headers"#.into()
    } else if rest.is_empty() {
        "something is missing here".into()
    } else if rest.starts_with('=') {
        "compare with ==".into()
    } else if rest.starts_with("and ") || rest.starts_with("or ") {
        "write && for and, and || for or".into()
    } else if said.contains("expecting <EOF>") {
        "an operator is missing before this".into()
    } else {
        text::line(said.trim_start_matches("Syntax error: "))
    };
    Mistake { at, why }
}
