//! The connections of remote agents. Each lasts only as long as its token does.

use std::sync::Arc;

use sealpoint_core::gate::Gate;
use sealpoint_core::id::RunId;
use sealpoint_core::profile::Scope;
use sealpoint_core::record::EndReason;
use sealpoint_core::refusal::Refusal;
use sealpoint_core::sync::hold;
use sealpoint_core::team::{Bearer, Team};
use sealpoint_core::time::Time;

use super::{Connection, Connections, Notice};
use crate::Engine;
use crate::unlocked::Unlocked;

impl Engine {
    /// As [`Self::connect`] and [`Self::connect_inside`], for a remote agent, within its profile
    /// and `within`.
    pub fn connect_remote(
        &self,
        bearer: Bearer,
        parent: Option<&RunId>,
        within: &Scope,
        notify: impl Fn(Notice<'_>) + Send + 'static,
    ) -> Result<RunId, Refusal> {
        let mut connections = hold(&self.connections);
        connections.team().admits(&bearer, Time::now())?;
        let mut connection = parent.map(|parent| connections.inside(parent)).unwrap_or_default();
        connection.narrow(&bearer.scope());
        connection.narrow(within);
        let (notify, bearer) = (Some(Box::new(notify) as _), Some(Box::new(bearer)));
        Ok(connections.add(Connection { notify, bearer, ..connection }))
    }
}

impl Connections {
    pub fn team(&self) -> Arc<Team> {
        Arc::clone(&self.listing.team)
    }

    /// Ends the connections whose tokens have expired.
    pub fn expire(&mut self, gate: &Gate<Unlocked>) {
        let now = Time::now();
        self.lapse_where(|bearer| bearer.check_expiry(now), gate);
    }

    pub(super) fn lapse_where(
        &mut self,
        check: impl Fn(&Bearer) -> Result<(), Refusal>,
        gate: &Gate<Unlocked>,
    ) {
        let lapsed = self.all.iter().filter_map(|(id, connection)| {
            check(connection.bearer.as_ref()?).err().map(|why| (id.clone(), why))
        });
        for (id, why) in lapsed.collect::<Vec<_>>() {
            self.lapse(&id, why, gate);
        }
    }

    /// Ends a connection's session, and refuses its later calls. So it does with the run that it is in.
    pub(super) fn lapse(&mut self, door: &RunId, why: Refusal, gate: &Gate<Unlocked>) {
        let mut ids = vec![door.clone(), self.run_of(door).clone()];
        ids.dedup();
        for id in ids {
            let Some(connection) = self.all.get_mut(&id).filter(|it| it.bearer.is_some()) else {
                continue;
            };
            connection.barred_in = connection.session_id().cloned();
            (connection.bearer, connection.lapsed) = (None, Some(why.clone()));
            self.end(&id, EndReason::Revoked, gate);
            self.all.get(&id).inspect(|connection| connection.tell(Notice::Lapsed(&why)));
        }
    }
}
