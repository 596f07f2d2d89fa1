//! Rounds of measurements, as rows of a Markdown table.

use std::time::Instant;

/// Each round measures Sealpoint and its peer one after the other, so that both meet the same machine.
pub const ROUNDS: usize = 9;

#[derive(Clone, Copy)]
pub enum Unit {
    Seconds,
    PerSecond,
    Bytes,
    Count,
}

/// A bound on the ratio, or on Sealpoint's own figure where there is no peer.
#[derive(Clone, Copy)]
pub enum Goal {
    AtMost(f64),
    AtLeast(f64),
    Unset,
}

/// The seconds that `work` takes.
pub fn timed<T>(work: impl FnOnce() -> T) -> f64 {
    let began = Instant::now();
    let _done = work();
    began.elapsed().as_secs_f64()
}

pub fn rounds<T>(mut round: impl FnMut() -> T) -> Vec<T> {
    (0..ROUNDS).map(|_| round()).collect()
}

/// The median of the seconds that `count` runs of `work` take.
pub fn latency(count: usize, work: impl FnMut()) -> f64 {
    median(&samples(count, work))
}

pub fn samples(count: usize, mut work: impl FnMut()) -> Vec<f64> {
    (0..count).map(|_| timed(&mut work)).collect()
}

pub fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}

pub fn median(values: &[f64]) -> f64 {
    quantile(values, 0.5)
}

pub fn heading() {
    println!("| Work | Sealpoint | Beside | Ratio (least to most) | Goal |\n|---|---|---|---|---|");
}

/// `rounds` holds Sealpoint's figure and the peer's.
pub fn beside(work: &str, peer: &str, unit: Unit, rounds: &[(f64, f64)], goal: Goal) {
    let (ours, theirs): (Vec<f64>, Vec<f64>) = rounds.iter().copied().unzip();
    let ratios: Vec<f64> = rounds.iter().map(|(ours, theirs)| ours / theirs).collect();
    let [least, usual, most] = [0.0, 0.5, 1.0].map(|share| quantile(&ratios, share));
    println!(
        "| {work} | {} | {peer}: {} | {} ({} to {}) | {} |",
        unit.show(median(&ours)),
        unit.show(median(&theirs)),
        rounded(usual),
        rounded(least),
        rounded(most),
        goal.judge(usual, |bound| bound.to_string()),
    );
}

/// `goal` is a bound on every round.
pub fn alone(work: &str, unit: Unit, rounds: &[f64], goal: Goal) {
    let [least, usual, most] = [0.0, 0.5, 1.0].map(|share| quantile(rounds, share));
    let spread =
        (rounds.len() > 1).then(|| format!(" ({} to {})", unit.show(least), unit.show(most)));
    let verdict = goal.judge(most, |bound| unit.show(bound));
    println!("| {work} | {}{} | | | {verdict} |", unit.show(usual), spread.unwrap_or_default());
}

impl Unit {
    fn show(self, value: f64) -> String {
        match self {
            Self::Seconds if value < 1e-3 => format!("{:.0} µs", value * 1e6),
            Self::Seconds if value < 1.0 => format!("{} ms", rounded(value * 1e3)),
            Self::Seconds => format!("{} s", rounded(value)),
            Self::PerSecond => format!("{value:.0}/s"),
            Self::Bytes => format!("{} MiB", rounded(value / f64::from(1 << 20))),
            Self::Count => format!("{value:.0}"),
        }
    }
}

impl Goal {
    fn judge(self, value: f64, show: impl Fn(f64) -> String) -> String {
        let (sign, bound, met) = match self {
            Self::AtMost(bound) => ('≤', bound, value <= bound),
            Self::AtLeast(bound) => ('≥', bound, value >= bound),
            Self::Unset => return String::new(),
        };
        format!("{sign} {}: {}", show(bound), if met { "met" } else { "**missed**" })
    }
}

fn rounded(value: f64) -> String {
    let decimals = [100.0, 10.0, 0.1].iter().take_while(|step| value < **step).count();
    format!("{value:.decimals$}")
}
