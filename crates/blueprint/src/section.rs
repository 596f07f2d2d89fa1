//! One table of a file. It hands out values by key, and its errors name the line and no value.

use std::fmt::Display;
use std::ops::Range;
use std::str::FromStr;

use sealpoint_core::name::Invalid;
use sealpoint_core::text;
use toml_edit::{Item, TableLike, Value};

#[derive(Clone, Copy)]
pub struct Section<'a> {
    file: &'a File<'a>,
    table: &'a dyn TableLike,
    /// The offset of its own key.
    start: usize,
}

/// A file's text, with where its lines end.
pub struct File<'a> {
    text: &'a str,
    line_ends: Vec<usize>,
}

impl<'a> File<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, line_ends: text.match_indices('\n').map(|(offset, _)| offset).collect() }
    }

    pub fn wrong_at(&self, offset: usize, why: impl Display) -> Invalid {
        Invalid(format!("line {}: {why}", self.line_at(offset)))
    }

    fn line_at(&self, offset: usize) -> usize {
        1 + self.line_ends.partition_point(|end| *end < offset)
    }
}

impl<'a> Section<'a> {
    pub fn root(file: &'a File<'a>, table: &'a dyn TableLike) -> Self {
        Self { file, table, start: 0 }
    }

    pub fn keys(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.table.iter().map(|(key, _)| key)
    }

    pub fn get(&self, key: &str) -> Option<&'a Item> {
        self.table.get(key)
    }

    /// An error on the line of `key`, or on that of the table if it lacks the key.
    pub fn wrong(&self, key: &str, why: impl Display) -> Invalid {
        self.file.wrong_at(self.offset(key), why)
    }

    pub fn wrong_as_a_whole(&self, why: impl Display) -> Invalid {
        self.file.wrong_at(self.start, why)
    }

    pub fn line(&self) -> usize {
        self.file.line_at(self.start)
    }

    /// The line of each item that [`Self::each`] gives for `key`.
    pub fn lines(&self, key: &str) -> Vec<usize> {
        let line = |span: Option<Range<usize>>| {
            self.file.line_at(span.map_or(self.offset(key), |span| span.start))
        };
        match self.get(key) {
            Some(Item::Value(Value::Array(list))) => {
                list.iter().map(|it| line(it.span())).collect()
            }
            item => item.into_iter().map(|it| line(it.span())).collect(),
        }
    }

    /// A key that is dropped in silence could be a misspelt `deny`.
    pub fn only(&self, what: &str, known: &[&str]) -> Result<(), Invalid> {
        self.keys().find(|key| !known.contains(key)).map_or(Ok(()), |key| {
            let (shown, known) = (text::quoted(key), known.join(", "));
            Err(self.wrong(key, format!("{what} has no key {shown}; its keys are {known}")))
        })
    }

    pub fn section(&self, key: &str) -> Result<Option<Self>, Invalid> {
        let Some(item) = self.get(key) else { return Ok(None) };
        let why = "must be a table, under a heading in single brackets";
        let wrong = || self.wrong(key, format!("{} {why}", text::quoted(key)));
        let table = item.as_table_like().ok_or_else(wrong)?;
        Ok(Some(Self { file: self.file, table, start: self.offset(key) }))
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>, Invalid> {
        let wrong = || self.wrong(key, format!("{key} is true or false, without quotes"));
        self.get(key).map(|item| item.as_bool().ok_or_else(wrong)).transpose()
    }

    /// A string, as `read` takes it.
    pub fn with<T>(
        &self,
        key: &str,
        read: impl FnOnce(&'a str) -> Result<T, Invalid>,
    ) -> Result<Option<T>, Invalid> {
        let read = |item: &'a Item| match item.as_str() {
            Some(text) => (self.visible(key, item.span()).and_then(|()| read(text)))
                .map_err(|why| self.wrong(key, why)),
            None => Err(self.wrong(key, format!("{key} takes one text in quotes"))),
        };
        self.get(key).map(read).transpose()
    }

    pub fn one<T: FromStr<Err = Invalid>>(&self, key: &str) -> Result<Option<T>, Invalid> {
        self.with(key, str::parse)
    }

    pub fn text(&self, key: &str) -> Result<Option<String>, Invalid> {
        self.with(key, |text| Ok(text.to_owned()))
    }

    /// A flag that repeats: a list of strings, or a single one.
    pub fn each<T>(
        &self,
        key: &str,
        read: impl Fn(&str) -> Result<T, Invalid>,
    ) -> Result<Vec<T>, Invalid> {
        let shape = || Invalid(format!("{key} takes a text in quotes, or a list of them"));
        let values: Vec<&Value> = match self.get(key) {
            None => Vec::new(),
            Some(Item::Value(Value::Array(list))) => list.iter().collect(),
            Some(Item::Value(value)) => vec![value],
            Some(_) => return Err(self.wrong(key, shape())),
        };
        let read = |value: &Value| {
            let offset = value.span().map_or(self.offset(key), |span| span.start);
            let text =
                self.visible(key, value.span()).and_then(|()| value.as_str().ok_or_else(shape));
            let read = text.and_then(&read);
            read.map_err(|why| self.file.wrong_at(offset, why))
        };
        values.into_iter().map(read).collect()
    }

    pub fn list<T: FromStr<Err = Invalid>>(&self, key: &str) -> Result<Vec<T>, Invalid> {
        self.each(key, str::parse)
    }

    /// A `deny` with a pasted zero-width space would match nothing. An export escapes all of these.
    fn visible(&self, key: &str, span: Option<Range<usize>>) -> Result<(), Invalid> {
        let written = span.and_then(|span| self.file.text.get(span)).filter(|_| key != "about");
        let hides = |c: &char| !c.is_ascii() && !text::line(&c.to_string()).starts_with(*c);
        written.unwrap_or_default().chars().find(hides).map_or(Ok(()), |c| {
            Err(Invalid(format!(
                "the value holds an invisible character or a no-break space (U+{:04X}); type it \
                 again, or write that as an escape in double quotes",
                u32::from(c)
            )))
        })
    }

    fn offset(&self, key: &str) -> usize {
        let span = self.table.get_key_value(key).and_then(|(key, item)| key.span().or(item.span()));
        span.map_or(self.start, |span| span.start)
    }
}
