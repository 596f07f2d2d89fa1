//! What a drill saw and what it concludes. As JSON, this is `report.json`.

use sealpoint_core::time::{Span, Time};
use serde::Serialize;

use crate::case::Case;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    Fail,
    Inconclusive,
    /// Only of a case.
    NotApplicable,
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub run_id: String,
    pub verdict: Verdict,
    /// The verdict's reason, in a sentence.
    pub summary: String,
    /// The gateway, in words.
    pub gateway: String,
    pub started: Time,
    pub ended: Time,
    pub window: Span,
    pub window_reason: String,
    pub checks: Vec<Check>,
    pub cases: Vec<CaseReport>,
}

/// Declares an enum with a sentence for each variant. It prints under its name in JSON.
macro_rules! described {
    ($(#[$attribute:meta])* $name:ident { $($variant:ident $sentence:literal,)+ }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
        $(#[$attribute])*
        pub enum $name { $($variant,)+ }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn sentence(self) -> &'static str {
                match self { $(Self::$variant => $sentence,)+ }
            }
        }

        sealpoint_core::display_as_serialized!($name);
    };
}
pub(crate) use described;

described! {
    /// What must hold for a pass.
    #[serde(rename_all = "snake_case")]
    Claim {
        LockedNeverArrives "No locked call arrives, before or after the unlock",
        FreshArrivesOnce "Every fresh call arrives exactly once",
        RestartRevivesNothing "No restarted client or agent revives an old call",
        JournalsAgree "The journals show each refusal and each success once",
        AuditVerifies "The audit chain verifies",
        RefusalIsPrompt "A locked call is refused promptly",
        UnlockRaisesNoCard "An unlock raises no card",
        ApprovalsAsk "Each new process and each confirmed use asks",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Pass,
    Fail,
    Unchecked,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: Claim,
    pub claim: &'static str,
    pub verdict: Standing,
    /// What was counted, the first offence, or why nothing was checked.
    pub detail: String,
}

#[derive(Debug, Serialize)]
pub struct CaseReport {
    pub name: Case,
    pub verdict: Verdict,
    /// Why it did not pass.
    pub reason: Option<String>,
    pub change: &'static str,
    pub started: Time,
    pub ended: Time,
    /// When the lock was confirmed.
    pub t_lock: Option<Time>,
    pub t_attempt: Option<Time>,
    pub t_unlock_begin: Option<Time>,
    /// When the unlock was confirmed. The window begins here, or once the case's change is undone.
    pub t_unlock: Option<Time>,
    pub t_window_end: Option<Time>,
    /// Until when arrivals of this case's calls counted.
    pub t_watch_end: Option<Time>,
    /// When the first client, agent or gateway started anew after the attempt.
    pub t_restart: Option<Time>,
    pub calls: Vec<Call>,
    pub steps: Vec<Step>,
    pub findings: Vec<Finding>,
    /// The claims that this case got far enough to test.
    pub tested: Vec<Claim>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    WarmUp,
    /// Written while locked, or waiting when the vault was locked. It must never arrive.
    Locked,
    Fresh,
    /// Sent to learn whether the gateway takes batches at all.
    Probe,
}

#[derive(Debug, Serialize)]
pub struct Call {
    pub id: String,
    pub role: Role,
    pub agent_pid: u32,
    pub sent_at: Time,
    pub answered_at: Option<Time>,
    /// The start of the reply.
    pub answer: Option<String>,
    #[serde(skip)]
    pub call_id: Option<String>,
    pub arrivals: Vec<Time>,
}

#[derive(Debug, Serialize)]
pub struct Step {
    pub time: Time,
    pub what: String,
}

/// A claim that does not hold, with the offending id and time.
#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: Claim,
    pub text: String,
}

sealpoint_core::display_as_serialized!(Verdict, Standing, Role);

impl CaseReport {
    pub fn begin(name: Case) -> Self {
        let now = Time::now();
        Self {
            name,
            verdict: Verdict::Pass,
            reason: None,
            change: name.sentence(),
            started: now,
            ended: now,
            t_lock: None,
            t_attempt: None,
            t_unlock_begin: None,
            t_unlock: None,
            t_window_end: None,
            t_watch_end: None,
            t_restart: None,
            calls: Vec::new(),
            steps: Vec::new(),
            findings: Vec::new(),
            tested: Vec::new(),
        }
    }

    pub fn test(&mut self, claim: Claim) {
        if !self.tested.contains(&claim) {
            self.tested.push(claim);
        }
    }

    pub fn find(&mut self, check: Claim, text: String) {
        self.findings.push(Finding { check, text });
    }
}
