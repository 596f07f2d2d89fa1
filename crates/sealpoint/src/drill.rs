//! `sp drill`: the replay test.

use std::path::PathBuf;

use sealpoint_core::settings::SessionApproval;
use sealpoint_core::time::Span;
use sealpoint_drill::report::{Kind, Verdict};
use sealpoint_drill::{Case, Live, Options, Subject, Target};

use crate::{Context, Done, Failure, Owner, output};

#[derive(clap::Args)]
pub struct DrillCommand {
    /// Run only this case (repeatable)
    #[arg(long = "case", value_name = "NAME")]
    cases: Vec<Case>,
    /// How long to watch after each unlock; it must outlast every retry timer on the way
    #[arg(long, value_name = "DURATION")]
    window: Option<Span>,
    /// Report findings of this kind without failing: replay, leak, duplicate or unfenced (repeatable)
    #[arg(long = "accept", value_name = "KIND")]
    accepted: Vec<Kind>,
    /// Keep the evidence and the reports in this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Test your own daemon. This locks and unlocks it, which ends your agents' sessions
    #[arg(long)]
    live: bool,
    /// Test the gateway that this TOML file describes
    #[arg(long, value_name = "FILE", conflicts_with = "live")]
    target: Option<PathBuf>,
}

impl DrillCommand {
    pub fn run(self, cx: &Context) -> Done {
        let Self { cases, window, accepted, out, live, target } = self;
        let subject = match target {
            Some(file) => Subject::Target(Box::new(Target::read(&file)?)),
            None if live => Subject::Live(own_home(cx).map_err(Failure::could_not_run)?),
            None => Subject::Throwaway,
        };
        let options = Options { subject, cases, window, accepted, out: out.clone() };
        let report = sealpoint_drill::run(options).map_err(Failure::usage)?;
        output::report(cx, &report, sealpoint_drill::summary(&report))?;
        let kept = match out {
            Some(out) => format!("The report is {}.", out.join("report.html").display()),
            None => "With --out DIR, the evidence and a report are kept.".to_owned(),
        };
        output::note(cx, kept);
        match report.verdict {
            Verdict::Pass => Ok(()),
            Verdict::Fail => Err(Failure::silent(1)),
            Verdict::Inconclusive | Verdict::NotApplicable => Err(Failure::silent(2)),
        }
    }
}

fn own_home(cx: &Context) -> Done<Live> {
    let (owner, passphrase) = Owner::prove_keeping(cx, "drill")?;
    let settings = owner.vault.settings;
    Ok(Live {
        home: cx.home.dir().to_owned(),
        passphrase,
        approval_timeout: settings.approval_timeout,
        asks_for_sessions: settings.session_approval != SessionApproval::Off,
    })
}

/// Runs one of the processes that the drill starts.
pub fn play(part: fn()) -> Done {
    part();
    Ok(())
}
