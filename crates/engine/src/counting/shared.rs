//! Counts a replica's calls in the cluster's ledger.
//!
//! A thread runs while calls wait, and charges all of them in one swap. A call whose swap has an unknown
//! outcome does not leave, and may stay counted.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use sealpoint_core::gate::{Abort, Lease};
use sealpoint_core::id::CallId;
use sealpoint_core::rate_limit::{
    Charge, Counts, Demand, Exchanged, History, Ledger, Limits, Share, SharedCounts, Taken,
};
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::sync::hold;
use sealpoint_core::time::Time;
use sealpoint_os::clock;
use sealpoint_os::process::say;
use tokio::sync::{Notify, oneshot};

use crate::ports::{Cell, Cluster, LIMITS_CELL};

/// How long a call waits for the cluster's counts.
const COUNT_WAIT: Duration = Duration::from_secs(5);
/// How often an open replica whose vault has a limit reads them unasked.
const COUNT_POLL: Duration = Duration::from_millis(500);

pub struct Shared {
    cluster: Arc<dyn Cluster>,
    /// Only the thread takes this.
    share: Mutex<Share>,
    /// Never held across a wait.
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    limits: Arc<Limits>,
    jobs: Vec<Job>,
    is_running: bool,
    next_poll: Duration,
    /// As of the last exchange, until the gate takes it over.
    ledger: Option<Ledger>,
}

enum Job {
    Take(CallId, Demand, Reply<Taken>),
    GiveBack(Charge, Reply<()>),
    Read(Reply<()>),
}

type Reply<T> = oneshot::Sender<Result<T, Refusal>>;

impl Shared {
    pub fn new(cluster: Arc<dyn Cluster>, history: History, limits: &Arc<Limits>) -> Arc<Self> {
        let share = Mutex::new(Share::new(cluster.id().clone(), history));
        let queue = Mutex::new(Queue { limits: Arc::clone(limits), ..Queue::default() });
        Arc::new(Self { cluster, share, queue })
    }

    pub fn adopt(&self, limits: &Arc<Limits>) {
        hold(&self.queue).limits = Arc::clone(limits);
    }

    /// The ledger, if it was read since this was last asked. It holds every charge that a call has got.
    pub fn news(&self) -> Option<Ledger> {
        hold(&self.queue).ledger.take()
    }

    pub async fn take(
        self: &Arc<Self>,
        call: &CallId,
        demand: &Demand,
        lease: &Lease,
    ) -> Result<Taken, Refusal> {
        self.ask(lease, |reply| Job::Take(call.clone(), demand.clone(), reply)).await
    }

    pub async fn give_back(self: &Arc<Self>, charge: Charge, lease: &Lease) -> Result<(), Refusal> {
        self.ask(lease, |reply| Job::GiveBack(charge, reply)).await
    }

    pub async fn read(self: &Arc<Self>, lease: &Lease) -> Result<(), Refusal> {
        self.ask(lease, Job::Read).await
    }

    /// Begins a read if one is due. Waits for nothing.
    pub fn poll(self: &Arc<Self>) {
        let mut queue = hold(&self.queue);
        if clock::since_boot() >= queue.next_poll {
            self.start(&mut queue);
        }
    }

    /// Only a lock ends the wait early, so that a cancelled call still learns what to give back.
    async fn ask<T>(
        self: &Arc<Self>,
        lease: &Lease,
        job: impl FnOnce(Reply<T>) -> Job,
    ) -> Result<T, Refusal> {
        let (locked, (reply, answer)) = (Arc::new(Locked::default()), oneshot::channel());
        lease.of_epoch().attach(Arc::<Locked>::downgrade(&locked))?;
        {
            let mut queue = hold(&self.queue);
            queue.jobs.push(job(reply));
            self.start(&mut queue);
        }
        tokio::select! {
            biased;
            () = locked.0.notified() => Err(Refusal::overtaken()),
            answer = tokio::time::timeout(COUNT_WAIT, answer) => match answer {
                Ok(Ok(answer)) => answer,
                _ => Err(uncounted("the cluster's database is too slow")),
            },
        }
    }

    fn start(self: &Arc<Self>, queue: &mut Queue) {
        if !queue.is_running {
            let (this, thread) = (Arc::clone(self), std::thread::Builder::new());
            queue.is_running = thread.name("limits".into()).spawn(move || this.run()).is_ok();
        }
    }

    fn run(&self) {
        let mut jobs = Vec::new();
        loop {
            let limits = {
                let mut queue = hold(&self.queue);
                jobs.append(&mut queue.jobs);
                Arc::clone(&queue.limits)
            };
            jobs.retain(Job::is_awaited);
            match self.exchange(&limits, &jobs) {
                Ok(Some(Exchanged { taken, ledger, is_repaired })) => {
                    hold(&self.queue).ledger = Some(ledger);
                    let mut taken = taken.into_iter();
                    jobs.drain(..).for_each(|job| job.answer(&mut taken));
                    if is_repaired {
                        say(format_args!(
                            "{}: the database had lost or altered counts of limits; this replica \
                             has put back what it knows",
                            Time::now()
                        ));
                    }
                }
                // Another replica came in between. The jobs go again, for as long as they wait.
                Ok(None) => {}
                Err(why) => jobs.drain(..).for_each(|job| job.fail(uncounted(&why))),
            }
            let mut queue = hold(&self.queue);
            if jobs.is_empty() && queue.jobs.is_empty() {
                (queue.is_running, queue.next_poll) = (false, clock::since_boot() + COUNT_POLL);
                return;
            }
        }
    }

    fn exchange(&self, limits: &Limits, jobs: &[Job]) -> Result<Option<Exchanged>, String> {
        let (mut returned, mut wanted) = (Vec::new(), Vec::new());
        for job in jobs {
            match job {
                Job::Take(call, demand, _) => wanted.push((call, demand)),
                Job::GiveBack(charge, _) => returned.push(charge.clone()),
                Job::Read(_) => {}
            }
        }
        let mut store = InCell { cluster: &*self.cluster, read: None };
        hold(&self.share).exchange(&mut store, limits, &returned, &wanted)
    }
}

impl Job {
    fn is_awaited(&self) -> bool {
        match self {
            Self::Take(_, _, reply) => !reply.is_closed(),
            Self::GiveBack(_, reply) | Self::Read(reply) => !reply.is_closed(),
        }
    }

    fn answer(self, taken: &mut impl Iterator<Item = Result<Taken, Refusal>>) {
        match self {
            Self::Take(_, _, reply) => drop(taken.next().map(|taken| reply.send(taken).err())),
            Self::GiveBack(_, reply) | Self::Read(reply) => drop(reply.send(Ok(()))),
        }
    }

    fn fail(self, why: Refusal) {
        match self {
            Self::Take(_, _, reply) => drop(reply.send(Err(why))),
            Self::GiveBack(_, reply) | Self::Read(reply) => drop(reply.send(Err(why))),
        }
    }
}

fn uncounted(why: &str) -> Refusal {
    let message = format!("The call's limits could not be counted, so it was not sent: {why}.");
    Refusal::new(Code::AuditUnavailable, message)
}

#[derive(Default)]
struct Locked(Notify);

impl Abort for Locked {
    fn abort(&self) {
        self.0.notify_one();
    }
}

struct InCell<'a> {
    cluster: &'a dyn Cluster,
    read: Option<Cell>,
}

impl SharedCounts for InCell<'_> {
    fn read(&mut self) -> Result<(Option<Counts>, Time, Duration), String> {
        let cell = self.read.insert(self.cluster.cell(LIMITS_CELL).map_err(|it| it.to_string())?);
        // What opens and can't be read is a later version's, and must not be replaced.
        let counts = cell.value.as_deref().map(serde_json::from_slice).transpose();
        let counts = counts.map_err(|_| "a later version of Sealpoint keeps them; upgrade sp")?;
        Ok((counts, cell.now, clock::since_boot()))
    }

    fn swap(&mut self, counts: &Counts) -> Result<bool, String> {
        let Some(old) = self.read.take() else { return Ok(false) };
        let json = serde_json::to_vec(counts).map_err(|why| why.to_string())?;
        self.cluster.swap(LIMITS_CELL, &old, &json).map_err(|why| why.to_string())
    }
}
