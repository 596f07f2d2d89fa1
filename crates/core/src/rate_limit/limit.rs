//! One limit as the owner writes it, and how much of it a call uses.

use std::str::FromStr;

use super::amount::Amount;
use crate::action::{Action, Target};
use crate::call::{Call, Request};
use crate::condition::Expression;
use crate::name::Invalid;
use crate::rules::dead::Cause;
use crate::rules::{Otherwise, Rules};
use crate::time::Span;
use crate::{ssh, text};

/// The largest N. An expression gives every whole number up to it exactly.
const LARGEST_LIMIT: Amount = Amount::whole(1_000_000_000_000_000);
const SUM: &str = "sum";

pub struct Limit {
    pub written: String,
    pub max: Amount,
    pub window: Span,
    /// Its rule and its expression, as text.
    pub counted: String,
    /// Its rule as the only `deny` rule, since that is matched with the same doubt.
    matching: Option<Rules>,
    sum: Option<Expression>,
}

impl FromStr for Limit {
    type Err = Invalid;

    fn from_str(written: &str) -> Result<Self, Invalid> {
        Self::read(written).map_err(|why| wrong(written, &why))
    }
}

fn wrong(written: &str, why: &str) -> Invalid {
    Invalid(format!("the limit {} {why}", text::quoted(written)))
}

impl Limit {
    fn read(written: &str) -> Result<Self, String> {
        let whole = written.trim();
        let (rate, rest) = whole.split_once(char::is_whitespace).unwrap_or((whole, ""));
        let (number, window) = rate.split_once('/').ok_or(
            "must start with N/DURATION, as in '100/1h' or '500/1d POST /refunds sum body.amount'",
        )?;
        let max = number.parse::<Amount>().ok();
        let max = max.filter(|max| *max > Amount::ZERO && *max <= LARGEST_LIMIT).ok_or_else(|| {
            format!(
                "has {} before its '/'; write a number above 0 and up to {LARGEST_LIMIT}, like 100 \
                 or 99.50",
                text::quoted(number)
            )
        })?;
        let window: Span =
            window.parse().map_err(|why| format!("is wrong after its '/': {why}"))?;
        let (rule, sum) = split_sum(rest.trim());
        if sum == Some("") {
            return Err("ends in \"sum\"; name what is summed, as in 'sum body.amount'".into());
        }
        if sum.is_none() && !max.is_whole() {
            return Err("counts calls, so N must be whole; or add 'sum EXPRESSION'".into());
        }
        let counted = format!("{rule}\0{}", sum.unwrap_or_default());
        let sum = sum.map(str::parse::<Expression>).transpose();
        let sum = sum.map_err(|why| format!("is wrong after \"sum\": {why}"))?;
        let matching = (!rule.is_empty()).then(|| Rules {
            deny: vec![rule.to_owned()],
            otherwise: Otherwise::Confirm,
            ..Rules::default()
        });
        Ok(Self { written: written.to_owned(), max, window, counted, matching, sum })
    }

    pub fn check_for(&self, action: &Action) -> Result<(), Invalid> {
        let wrong = |why: &str| wrong(&self.written, why);
        if let Some(sum) = &self.sum {
            if matches!(action.target, Target::Ssh(_)) {
                return Err(wrong(
                    "has a sum, and a command has no amount; leave it out, or put 'sum' in quotes \
                     if it is a word of the command",
                ));
            }
            sum.check_for(action)
                .map_err(|why| wrong(&format!("is wrong after \"sum\": {why}")))?;
            if !sum.may_be_number() {
                return Err(wrong(
                    "sums what is never a number; name one, as in 'sum body.amount'",
                ));
            }
        }
        let Some(rules) = self.matching.clone() else { return Ok(()) };
        let alone = Action { rules, limits: Vec::new(), ..action.clone() };
        alone.check_definition().map_err(|why| wrong(&format!("is wrong: {why}")))?;
        let Some(dead) = alone.dead_rules().pop() else { return Ok(()) };
        let why = if let Cause::Unmatched(why) = &dead.cause { why } else { &dead.to_string() };
        Err(wrong(&format!("has a rule that can never match: {why}")))
    }

    /// Zero for a call that surely doesn't match. The error is why its amount is in doubt.
    pub fn amount(&self, call: &Call) -> Result<Amount, String> {
        let times = match (&self.matching, call.request()) {
            // A git push counts once, with the call that names its updates.
            (_, Request::Ssh(request)) if request.is_advertisement() => 0,
            (None, _) => 1,
            // Otherwise one line could run a limited command any number of times.
            (Some(rules), Request::Ssh(request)) => {
                rules.all().map(|rule| ssh::rule::possible_matches(rule, &request.command)).sum()
            }
            (Some(rules), _) => usize::from(call.judged_by(rules).is_err()),
        };
        match &self.sum {
            Some(sum) if times > 0 => Amount::of(call.number(sum)?),
            _ => Ok(Amount::whole(times as u64)),
        }
    }
}

/// Splits at the last word `sum` outside quotes. A tool of that name may stand first, alone or with
/// its condition.
fn split_sum(text: &str) -> (&str, Option<&str>) {
    let (mut found, mut quote, mut escaped, mut starts_word) = ((text, None), None, false, true);
    for (at, letter) in text.char_indices() {
        if let Some((before, rest)) = text.split_at_checked(at)
            && let Some(after) = rest.strip_prefix(SUM)
            && starts_word
            && quote.is_none()
            && after.chars().next().is_none_or(char::is_whitespace)
            && (at > 0 || after.split_whitespace().next().is_some_and(|word| word != "if"))
        {
            found = (before.trim(), Some(after.trim()));
        }
        match letter {
            _ if escaped => escaped = false,
            '\\' => escaped = true,
            '"' | '\'' if quote.is_none() => quote = Some(letter),
            _ if quote == Some(letter) => quote = None,
            _ => {}
        }
        starts_word = letter.is_whitespace();
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sum_is_a_word_of_its_own_outside_quotes() {
        for (text, rule, sum) in [
            ("sum body.sum", "", Some("body.sum")),
            ("POST /sum if body.a == ' sum b'", "POST /sum if body.a == ' sum b'", None),
            (
                r#"t if args.a == "\" sum " sum args.b"#,
                r#"t if args.a == "\" sum ""#,
                Some("args.b"),
            ),
            ("sum", "sum", None),
            ("sum if args.a > 1", "sum if args.a > 1", None),
            ("sum sum args.a", "sum", Some("args.a")),
            ("summary", "summary", None),
        ] {
            assert_eq!(split_sum(text), (rule, sum));
        }
    }
}
