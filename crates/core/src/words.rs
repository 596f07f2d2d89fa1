//! Splits names and values into words, for redaction and for the token classifier.

/// The runs of letters and digits in `text`.
pub fn runs(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|run| !run.is_empty())
}

/// The runs of letters in `text`, also split where a capital follows a small letter.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphabetic()).flat_map(camel_words)
}

pub fn camel_words(run: &str) -> impl Iterator<Item = &str> {
    let same_word = |a: &u8, b: &u8| !(a.is_ascii_lowercase() && b.is_ascii_uppercase());
    run.as_bytes().chunk_by(same_word).filter_map(|word| str::from_utf8(word).ok())
}

/// Whether `word` is in a list with spaces between its words, in any case.
pub fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed.eq_ignore_ascii_case(word))
}
