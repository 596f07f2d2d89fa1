//! Durations as people write them, and times as JSON carries them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::name::Invalid;
use crate::text;

const UNITS: [(&str, u64); 5] =
    [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];
const LONGEST: Duration = Duration::from_secs(3650 * 86_400);

/// A positive duration that reads like `90s`, `8h` or `1h30m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

impl Span {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl FromStr for Span {
    type Err = Invalid;

    fn from_str(input: &str) -> Result<Self, Invalid> {
        let parsed = match input.trim().strip_suffix('d').map(str::parse::<u32>) {
            Some(Ok(days)) => Some(Duration::from_secs(u64::from(days) * 86_400)),
            _ => input.trim().parse::<jiff::SignedDuration>().ok().and_then(|d| d.try_into().ok()),
        };
        let span = parsed.filter(|span| (Duration::from_millis(1)..=LONGEST).contains(span));
        span.map(Self).ok_or_else(|| {
            Invalid(format!(
                "\"{}\" is not a duration from 1ms to 3650d; write it like 90s, 15m or 8h",
                text::line(&text::clip(input, 60))
            ))
        })
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let millis = u64::try_from(self.0.as_millis()).unwrap_or(u64::MAX);
        let (unit, size) =
            UNITS.into_iter().find(|(_, size)| millis.is_multiple_of(*size)).unwrap_or(("ms", 1));
        f.pad(&format!("{}{unit}", millis / size))
    }
}

/// A moment, written in RFC 3339 and UTC with six decimals, so that times also sort as text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub jiff::Timestamp);

impl Time {
    pub const MAX: Self = Self(jiff::Timestamp::MAX);

    pub fn now() -> Self {
        Self(jiff::Timestamp::now()).in_microseconds()
    }

    /// As it is stored.
    pub fn in_microseconds(self) -> Self {
        Self(jiff::Timestamp::from_microsecond(self.0.as_microsecond()).unwrap_or(self.0))
    }

    pub fn plus(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span).unwrap_or(jiff::Timestamp::MAX))
    }

    /// The time from `earlier` to this one, or zero if that is later.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.duration_since(earlier.0).try_into().unwrap_or_default()
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.6}", self.0)
    }
}

impl FromStr for Time {
    type Err = jiff::Error;

    fn from_str(text: &str) -> Result<Self, jiff::Error> {
        text.parse().map(Self)
    }
}

crate::stored_as_text!(Span, Time);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_and_print_as_people_write_them() {
        for (typed, shown) in
            [("90s", "90s"), ("8h", "8h"), ("1h30m", "90m"), ("1.5s", "1500ms"), (" 7d ", "7d")]
        {
            assert_eq!(typed.parse::<Span>().unwrap().to_string(), shown);
        }
        for wrong in ["", "5", "0s", "-3s", "soon", "99999d"] {
            assert!(wrong.parse::<Span>().is_err(), "{wrong}");
        }
    }
}
