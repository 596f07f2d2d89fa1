//! Fields to fill in. While a form is open it takes every key but those that lock or leave.

use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;
use sealpoint_core::limits::{ACTION_TEXT_BYTES, KIB, SECRET_BYTES};
use sealpoint_core::secret::{PEM_START, Passphrase, SecretValue};
use zeroize::{Zeroize, Zeroizing};

use super::forms::Purpose;
use super::input::Key;
use super::style::{self, BAD, FAINT, PLAIN, STRONG};
use super::wrap;

/// The mask has one length for all values but the shortest.
const MASK_DOTS: usize = 12;
const BLANK: &str = "____________";
const LABEL_CELLS: usize = 26;

pub struct Form {
    pub purpose: Purpose,
    title: String,
    about: Vec<String>,
    pub fields: Vec<Field>,
    at: usize,
    pub error: Option<String>,
    /// It waits for the daemon's answer, and takes no keys.
    pub sent: bool,
}

pub struct Field {
    label: String,
    hint: String,
    /// What counts while the field is empty.
    default: &'static str,
    hidden: bool,
    /// Enter does not leave it while it is blank.
    required: bool,
    text: Zeroizing<String>,
}

impl Field {
    pub fn plain(label: &str, default: &'static str, hint: &str) -> Self {
        let (label, hint) = (label.to_owned(), hint.to_owned());
        Self { label, hint, default, hidden: false, required: false, text: Zeroizing::default() }
    }

    pub fn hidden(label: &str, hint: &str) -> Self {
        // Reserved at once, so that growth leaves no copy behind.
        let text = Zeroizing::new(String::with_capacity(SECRET_BYTES));
        Self { hidden: true, text, ..Self::plain(label, "", hint) }
    }

    /// For a secret. In a terminal that doesn't mark a paste, a line end before the value comes as
    /// the Enter key, and must not send the value on to a field that shows it.
    pub fn secret(label: &str, hint: &str) -> Self {
        Self { required: true, ..Self::hidden(label, hint) }
    }

    pub fn value(&self) -> SecretValue {
        SecretValue::typed(self.text.as_bytes())
    }

    pub fn text(&self) -> &str {
        if self.text.is_empty() { self.default } else { &self.text }
    }

    /// Adds all of `text` or none. Terminals send a pasted line's end as a carriage return.
    fn add(&mut self, text: &str) -> Result<(), String> {
        // Some do that to both halves of a CRLF. Only in PEM can it be told from an empty line.
        let doubled = text.contains(PEM_START) && text.contains("-----\r\r");
        let pair = if doubled { "\r\r" } else { "\r\n" };
        let most = if self.hidden { SECRET_BYTES } else { ACTION_TEXT_BYTES };
        if self.text.len() + text.len() - text.matches(pair).count() > most {
            return Err(format!("That was not taken: this field holds {} KiB.", most / KIB));
        }
        for (number, part) in text.split(pair).enumerate() {
            self.text.extend((number > 0).then_some('\n'));
            self.text.extend(part.chars().map(|c| if c == '\r' { '\n' } else { c }));
        }
        Ok(())
    }

    /// One line loses the line ends around it, and several lines stay whole.
    fn paste(&mut self, bytes: &[u8]) -> Result<(), String> {
        let text =
            str::from_utf8(bytes).map_err(|_| "That paste is not text; use sp secret set.")?;
        let text = text.trim_start_matches('\u{feff}');
        let line = text.trim_matches(['\r', '\n']);
        match (line.contains(['\r', '\n']), self.hidden) {
            (false, _) => self.add(line),
            (true, true) => self.add(text),
            (true, false) => Err("That paste has several lines, and this field takes one.".into()),
        }
    }

    /// Without bracketed paste, the line ends of a PEM block come as the Enter key.
    fn is_inside_pem(&self) -> bool {
        self.hidden
            && self.value().expose().starts_with(PEM_START.as_bytes())
            && !self.text.contains("-----END ")
    }

    fn shown(&self, width: usize) -> String {
        if !self.hidden {
            return wrap::tail(&self.text, width);
        }
        let dots = "•".repeat(self.text.chars().take(MASK_DOTS).count());
        match self.text.lines().count() {
            0 | 1 => dots,
            lines => format!("{dots} {lines} lines"),
        }
    }
}

impl Form {
    pub fn new(purpose: Purpose, title: &str, about: Vec<String>, fields: Vec<Field>) -> Self {
        let title = title.to_owned();
        Self { purpose, title, about, fields, at: 0, error: None, sent: false }
    }

    pub fn is_at_end(&self) -> bool {
        self.at + 1 >= self.fields.len()
    }

    /// A passphrase counts only for the state of the vault in which it was typed.
    pub fn forget_passphrase(&mut self) {
        if matches!(self.purpose, Purpose::Unlock(_) | Purpose::Prove(_)) {
            drop(self.take_passphrase());
        }
    }

    /// The form that waits for this one's passphrase.
    pub fn take_waiting(&mut self) -> Option<Self> {
        let (Purpose::Unlock(waiting) | Purpose::Prove(waiting)) = &mut self.purpose else {
            return None;
        };
        waiting.take().map(|form| *form)
    }

    /// For a form whose one field is the passphrase.
    pub fn take_passphrase(&mut self) -> Passphrase {
        let typed = self.fields.first().map_or("", Field::text).as_bytes().to_vec();
        self.fields.iter_mut().for_each(|field| field.text.zeroize());
        Passphrase::new(typed)
    }

    /// Returns whether the owner submits the form.
    pub fn press(&mut self, key: &Key) -> bool {
        if self.sent {
            return false;
        }
        let (count, at_end) = (self.fields.len(), self.is_at_end());
        let Some(field) = self.fields.get_mut(self.at) else { return *key == Key::Enter };
        self.error = None;
        match key {
            Key::Char(c) => {
                self.error = field.add(c.encode_utf8(&mut *Zeroizing::new([0; 4]))).err();
            }
            Key::Paste(bytes) => self.error = field.paste(bytes).err(),
            Key::LostPaste => self.error = Some("That paste was too long, or broke off.".into()),
            Key::Backspace => drop(field.text.pop()),
            Key::Ctrl('u') => field.text.zeroize(),
            Key::Enter if field.is_inside_pem() => self.error = field.add("\n").err(),
            Key::Enter if field.required && field.value().is_blank() => {
                self.error = Some("This field is empty. Type or paste the value.".into());
            }
            Key::Enter if at_end => return true,
            Key::Enter | Key::Tab | Key::Down => self.at = (self.at + 1) % count,
            Key::BackTab | Key::Up => self.at = (self.at + count - 1) % count,
            _ => {}
        }
        false
    }

    /// Returns the cursor's place.
    pub fn draw(&self, bounds: Rect, page: &mut Buffer) -> Option<Position> {
        let frame = style::frame(&self.title);
        let inner = frame.inner(bounds);
        let width = usize::from(inner.width);
        let labels = self.fields.iter().map(|field| field.label.len()).max().unwrap_or_default();
        let labels = labels.min(LABEL_CELLS).min(width / 3);

        let mut lines = vec![Line::default()];
        for paragraph in &self.about {
            lines.extend(wrap::prose(paragraph, width, PLAIN));
        }
        lines.push(Line::default());
        let mut cursor = (0, lines.len());
        for (number, field) in self.fields.iter().enumerate() {
            let (mark, style) = if number == self.at { ("› ", STRONG) } else { ("  ", PLAIN) };
            let label =
                Span::styled(format!("{mark}{}  ", wrap::cell(&field.label, labels)), style);
            let mut line = Line::from(label);
            line.push_span(field.shown(width.saturating_sub(line.width() + 1)));
            if number == self.at {
                cursor = (line.width(), lines.len());
            }
            if field.text.is_empty() {
                let blank = if field.default.is_empty() { BLANK } else { field.default };
                line.push_span(Span::styled(blank, FAINT));
            }
            lines.push(line);
        }
        lines.push(Line::default());
        match (&self.error, self.fields.get(self.at)) {
            (Some(error), _) => lines.extend(wrap::prose(error, width, BAD.patch(STRONG))),
            _ if self.sent => lines.push(Line::styled("Working…", FAINT)),
            (None, Some(field)) => lines.extend(wrap::prose(&field.hint, width, FAINT)),
            (None, None) => {}
        }

        // In a low window, the current field and the hint below it come first.
        let top = lines.len().saturating_sub(inner.height.into()).min(cursor.1);
        style::put(lines.into_iter().skip(top), inner, page);
        frame.render(bounds, page);
        let (x, y) = (u16::try_from(cursor.0).ok()?, u16::try_from(cursor.1 - top).ok()?);
        (!self.fields.is_empty()).then(|| Position::new(inner.x + x, inner.y + y))
    }
}
