//! What the person sees: steps and cases as they go by on standard error, and then the verdict.

use std::io::{self, Write};

use sealpoint_core::text;

use crate::Context;
use crate::case::Case;
use crate::report::{Kind, Report, Standing, Verdict};

impl Context<'_> {
    pub fn say(&self, line: &str) {
        let _ = writeln!(io::stderr(), "{}", text::line(line));
    }

    pub fn step(&self, case: Case, what: &str) {
        if self.every_step || what.starts_with("watching") || what.starts_with("sent") {
            self.say(&format!("  {case:<17} {what}"));
        }
    }
}

/// The cases, each claim on a line of its own, and the verdict.
pub fn summary(report: &Report) -> Vec<String> {
    let mut lines = vec![String::new()];
    for case in &report.cases {
        let word = match case.verdict {
            Verdict::Pass if !case.findings.is_empty() => "accepted",
            Verdict::Pass => "pass",
            Verdict::Fail => "FAIL",
            Verdict::Inconclusive => "inconclusive",
            Verdict::NotApplicable => "not applicable",
        };
        let said = case.reason.as_deref().unwrap_or(case.change);
        lines.push(format!("  {:<17} {word:<15} {said}", case.name));
    }
    lines.push(String::new());
    for check in &report.checks {
        let word = match check.verdict {
            Standing::Pass => "ok",
            Standing::Fail => "FAIL",
            Standing::Accepted => "accepted",
            Standing::Unchecked => "unchecked",
        };
        lines.push(format!("  {word:<10} {} ({})", check.claim, check.detail));
    }
    let findings = || report.cases.iter().flat_map(|case| &case.findings);
    for kind in Kind::ALL.iter().filter(|kind| findings().any(|it| it.kind == Some(**kind))) {
        lines.extend([String::new(), format!("  To end the {kind} findings: {}", kind.sentence())]);
    }
    let verdict = report.verdict.to_string().to_uppercase();
    lines.extend([String::new(), format!("{verdict}: {}", report.summary)]);
    lines
}
