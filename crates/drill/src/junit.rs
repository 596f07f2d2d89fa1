//! The report as JUnit XML, with a test for each case.

use crate::html::escape;
use crate::report::{CaseReport, Report, Verdict};

pub fn render(report: &Report) -> String {
    let count = |verdict| report.cases.iter().filter(|case| case.verdict == verdict).count();
    let [failures, errors, skipped] =
        [Verdict::Fail, Verdict::Inconclusive, Verdict::NotApplicable].map(count);
    // With only skipped tests, a run in which no case applied would look like a pass.
    let is_void = report.verdict == Verdict::Inconclusive && errors == 0;
    let void = format!(
        "    <testcase classname=\"drill\" name=\"run\"><error message=\"{}\"/></testcase>\n",
        escape(&report.summary)
    );
    let errors = errors + usize::from(is_void);
    let (tests, time) = (
        report.cases.len() + usize::from(is_void),
        report.ended.since(report.started).as_secs_f64(),
    );
    let totals = format!(
        r#"name="sp drill" tests="{tests}" failures="{failures}" errors="{errors}" skipped="{skipped}" time="{time:.3}""#
    );
    let property = |(name, value): (&str, &str)| {
        format!("      <property name=\"{name}\" value=\"{}\"/>\n", escape(value))
    };
    let (verdict, window) = (report.verdict.to_string(), report.window.to_string());
    let version = report.version.to_string();
    let properties = [
        ("run_id", &*report.run_id),
        ("version", &version),
        ("verdict", &verdict),
        ("gateway", &report.gateway),
        ("window", &window),
    ];
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {totals}>\n  \
         <testsuite {totals} timestamp=\"{}\">\n    <properties>\n{}    </properties>\n{}  \
         </testsuite>\n</testsuites>\n",
        report.started,
        properties.map(property).concat(),
        report.cases.iter().map(test).chain(is_void.then_some(void)).collect::<String>()
    )
}

fn test(case: &CaseReport) -> String {
    let message = escape(case.reason.as_deref().unwrap_or_default());
    let findings: Vec<_> = case.findings.iter().map(|finding| escape(&finding.in_full())).collect();
    let outcome = match case.verdict {
        Verdict::Pass if findings.is_empty() => String::new(),
        Verdict::Pass => format!("<system-out>{}</system-out>", findings.join("\n")),
        Verdict::Fail => {
            let kind = case.findings.first().map(|first| {
                first.kind.map_or_else(|| first.check.to_string(), |kind| kind.to_string())
            });
            let kind = kind.unwrap_or_default();
            format!(
                r#"<failure message="{message}" type="{kind}">{}</failure>"#,
                findings.join("\n")
            )
        }
        Verdict::Inconclusive => format!(r#"<error message="{message}"/>"#),
        Verdict::NotApplicable => format!(r#"<skipped message="{message}"/>"#),
    };
    let (name, time) = (case.name, case.ended.since(case.started).as_secs_f64());
    format!(
        "    <testcase classname=\"drill\" name=\"{name}\" time=\"{time:.3}\">{outcome}</testcase>\n"
    )
}
