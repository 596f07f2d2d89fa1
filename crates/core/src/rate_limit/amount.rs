//! Decimal amounts, whose sums are exact.

use std::fmt;
use std::str::FromStr;

use crate::name::Invalid;

const DECIMALS: usize = 18;
const UNIT: u128 = 10_u128.pow(DECIMALS as u32);

/// Never negative. What has more decimals is rounded up, and what is too large passes no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Amount(u128);

impl Amount {
    pub const ZERO: Self = Self(0);

    pub const fn whole(number: u64) -> Self {
        Self(number as u128 * UNIT)
    }

    /// Takes the shortest decimal that stands for `number`, so 0.1 is one tenth.
    pub fn of(number: f64) -> Result<Self, String> {
        if number < 0.0 {
            return Err("it is negative".into());
        }
        number.abs().to_string().parse().map_err(|_| "it is not a number".into())
    }

    pub fn is_whole(self) -> bool {
        self.0.is_multiple_of(UNIT)
    }

    pub fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    pub fn minus(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    /// For showing only.
    pub fn approximate(self) -> f64 {
        self.to_string().parse().unwrap_or(f64::MAX)
    }
}

impl FromStr for Amount {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
        let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|b| b.is_ascii_digit());
        if !is_digits(whole) || !is_digits(fraction) {
            return Err(Invalid("an amount is written like 100 or 99.50".into()));
        }
        let decimals = fraction.bytes().chain(std::iter::repeat(b'0')).take(DECIMALS);
        let units = (whole.bytes().chain(decimals)).fold(0_u128, |sum, digit| {
            sum.saturating_mul(10).saturating_add((digit - b'0').into())
        });
        let has_more = fraction.bytes().skip(DECIMALS).any(|digit| digit != b'0');
        Ok(Self(units.saturating_add(has_more.into())))
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (whole, fraction) = (self.0 / UNIT, self.0 % UNIT);
        if fraction == 0 {
            return write!(f, "{whole}");
        }
        write!(f, "{whole}.{}", format!("{fraction:0DECIMALS$}").trim_end_matches('0'))
    }
}

crate::stored_as_text!(Amount);
