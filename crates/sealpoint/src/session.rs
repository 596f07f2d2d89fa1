//! `sp mcp`, which makes sessions, and `sp session`, which lists and ends them.

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use sealpoint_client::Listed;
use sealpoint_core::card::listed;
use sealpoint_core::name::{ActionName, ProfileName};
use sealpoint_core::profile::Scope;
use sealpoint_core::reply::Session;
use sealpoint_store::Home;
use serde_json::json;

use crate::cli::ServerFlags;
use crate::gateway::{TokenFlag, Way};
use crate::{Context, Done, approvals, output};

// The flags that `sp mcp` and `sp run` share.
#[derive(Args)]
pub struct FrontDoor {
    /// The daemon's agent socket, where it is not this home's (in a container, say)
    #[arg(long, value_name = "PATH")]
    pub socket: Option<PathBuf>,
    #[command(flatten)]
    pub token: TokenFlag,
    /// Limit the session to this action (repeatable)
    #[arg(long = "action", value_name = "NAME")]
    actions: Vec<ActionName>,
    /// Narrow the session by this profile
    #[arg(long, value_name = "NAME")]
    profile: Option<ProfileName>,
}

impl FrontDoor {
    pub fn scope(&self) -> Scope {
        Scope::of(self.actions.clone(), self.profile.clone())
    }

    /// The daemon would refuse every call, which the owner might not see until the morning.
    pub fn check_profile(&self, manifest: Option<&Path>) -> Done {
        let Some(name) = &self.profile else { return Ok(()) };
        match manifest.and_then(sealpoint_shim::read_manifest) {
            Some(known) if !known.profiles.contains(name) => {
                Err(usage!("there is no profile {name}, so nothing was run; see `sp profile list`"))
            }
            _ => Ok(()),
        }
    }

    pub fn serve_mcp(self, home: Option<PathBuf>, server: &ServerFlags) -> Done {
        let way = Way::choose(self.socket.clone(), home.clone(), server, &self.token, None)?;
        let homes = [Home::resolve(home), Home::resolve(None)].into_iter().flatten();
        let private = homes.flat_map(crate::cluster::private_paths).chain(way.token_file).collect();
        sealpoint_shim::mcp::serve(way.gateway, way.manifest, self.scope(), private)
            .map_err(|error| usage!("sp mcp lost its input or output: {error}"))
    }
}

#[derive(Subcommand)]
pub enum SessionCommand {
    /// List running sessions, and their grants
    List,
    /// End a session. That run of the agent is not asked about again
    Revoke {
        /// The session, from `sp session list`
        id: String,
    },
    /// End a grant, so that its calls ask again
    EndGrant {
        /// The grant, from `sp session list`
        id: String,
    },
}

impl SessionCommand {
    pub fn run(self, cx: &Context) -> Done {
        let daemon = approvals::running(cx)?;
        match (self, daemon) {
            (Self::List, None) => print(cx, &[]),
            (Self::List, Some(daemon)) => {
                let Listed { items, missing } = daemon.sessions()?;
                if missing.is_none() || !items.is_empty() {
                    print(cx, &items)?;
                }
                Ok(missing.map_or(Ok(()), Err)?)
            }
            (Self::Revoke { .. } | Self::EndGrant { .. }, None) => {
                Err(refused!("Sealpoint is stopped, so no session is running"))
            }
            (Self::EndGrant { id }, Some(daemon)) => {
                daemon.end_grant(id.as_str().into())?;
                output::done(cx, &format!("Ended {id}."), json!({"ended": id}))
            }
            (Self::Revoke { id }, Some(daemon)) => {
                daemon.revoke(id.as_str().into())?;
                output::done(cx, &format!("Revoked {id}."), json!({"revoked": id}))
            }
        }
    }
}

fn print(cx: &Context, sessions: &[Session]) -> Done {
    let cells = |session: &Session| {
        [
            session.session_id.to_string(),
            format!("{:.0}", session.started.0),
            session.state.to_string(),
            session.agent.label(),
            session.agent.pid.map_or_else(|| "-".to_owned(), |pid| pid.to_string()),
            listed(session.actions.as_deref(), "all"),
            sealpoint_core::text::listed(&session.profiles),
            session.replica.clone().unwrap_or_default(),
        ]
    };
    let replica = if sessions.iter().any(|it| it.replica.is_some()) { "REPLICA" } else { "" };
    let headings = ["SESSION", "STARTED", "STATE", "AGENT", "PID", "ACTIONS", "PROFILE", replica];
    output::list(
        cx,
        headings,
        sessions.iter().map(|it| (it, cells(it))),
        "No session is running.",
    )?;
    if cx.json || sessions.iter().all(|session| session.grants.is_empty()) {
        return Ok(());
    }
    let grants = sessions.iter().flat_map(|session| {
        session.grants.iter().map(|grant| {
            let (id, session) = (grant.id.to_string(), session.session_id.to_string());
            let until = format!("{:.0}", grant.until.0);
            (grant, [id, session, until, grant.action.to_string(), grant.scope()])
        })
    });
    output::line("");
    output::list(cx, ["GRANT", "SESSION", "UNTIL", "ACTION", "COVERS"], grants, "")
}
