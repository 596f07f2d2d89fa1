//! The cases. Each changes one thing about the same procedure.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

macro_rules! cases {
    ($($case:ident $name:literal $change:literal,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
        pub enum Case {
            $(#[serde(rename = $name)] $case,)+
        }

        impl Case {
            pub const ALL: &[Self] = &[$(Self::$case),+];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$case => $name,)+
                }
            }

            /// What the case does, as a sentence.
            pub fn change(self) -> &'static str {
                match self {
                    $(Self::$case => $change,)+
                }
            }
        }
    };
}

cases! {
    AgentExits "agent-exits" "The agent exits after its refusal.",
    AgentStays "agent-stays" "The agent stays connected across the unlock.",
    AgentKilled "agent-killed" "The agent is killed after its refusal.",
    ShimRestart "shim-restart" "Only the agent's MCP server is killed and started again.",
    NetworkCut "network-cut" "The receiver is unreachable from the refusal until after the unlock.",
    Notification "notification" "The locked call is a notification, which gets no reply.",
    Batch "batch" "An old batch is written while locked, and a fresh one after the unlock.",
    FrozenShim "frozen-shim" "The MCP server is frozen from before the call until after the unlock.",
    HalfLine "half-line" "Half of the call is written while locked, and the rest after the unlock.",
    GatewayRestart "gateway-restart" "The gateway restarts between the refusal and the unlock.",
    PendingApproval "pending-approval" "A call is waiting for its card when the lock falls.",
    SessionApproval "session-approval" "With the vault open, each new process needs its own approval.",
    CallApproval "call-approval" "With the vault open, a confirmed action asks on every use.",
    Ssh "ssh" "The locked call is an SSH command.",
    Upstream "upstream" "The locked call is for a tool of an upstream MCP server.",
    Proxy "proxy" "The locked call is a plain HTTP request through the proxy.",
}

impl FromStr for Case {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::ALL.iter().copied().find(|case| case.name() == name).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|case| case.name()).collect();
            format!("the cases are {}", names.join(", "))
        })
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
