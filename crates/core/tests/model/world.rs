//! A client, its pipe, a shim, and the socket to the daemon.
//!
//! Any party may stand still for any time, so a freeze needs no step of its own.

use crate::daemon::{Input, View};
use crate::replay::DaemonId;
use crate::shim::{Event, News, Piece, Pipe, ShimId};
use crate::{Sealpoint, Sight};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Write,
    WriteHalf,
    /// The pipe is full, however little it holds, and the write blocks.
    WriteBlocked,
    /// The rest of a half or blocked write reaches the pipe.
    FinishWrite,
    Cancel(u8),
    Read,
    /// The shim finds its input empty, just before `QUIET` has passed since its last read. Two such
    /// pauses add up to more than that.
    LookEarly,
    /// Likewise once it has passed. By then a blocked writer has woken: the fence assumes that.
    LookLate,
    Hear,
    Connect,
    /// The daemon takes the next message from the socket.
    Receive,
    Daemon(Input),
    Disconnect,
    RestartShim {
        new_pipe: bool,
    },
}

/// What only the checker knows of a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Truth {
    /// The epoch in which its first byte was written, until that is locked.
    written: Written,
    /// Written by a client that had its cue, with no lock or failure since.
    healthy: bool,
    sent: bool,
    /// The shim has answered it with `executed: no`.
    not_run: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Written {
    WhileLocked,
    InThisEpoch,
    /// Or the call has ended. Either way nothing of it may leave any more.
    #[default]
    Earlier,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct World {
    calls: Vec<Truth>,
    /// The client may take this epoch for open: `sp unlock` has returned, an answer from the epoch
    /// has reached it, or it began after the unlock.
    cue: bool,
    unfinished: Option<Piece>,
    may_cancel: bool,
    pipe: Vec<Piece>,
    pipe_born: Pipe,
    shim: ShimId,
    connected: bool,
    to_daemon: Vec<Input>,
    to_shim: Vec<News>,
    daemon: DaemonId,
    failures_left: u8,
    /// What the last step showed, one bit for each `Sight`.
    sights: u32,
}

impl World {
    pub fn new(model: &Sealpoint) -> Self {
        let bound = model.bound;
        let mut world = Self {
            calls: Vec::new(),
            cue: false,
            unfinished: None,
            may_cancel: bound.staged,
            pipe: Vec::new(),
            pipe_born: Pipe(0),
            shim: ShimId::default(),
            connected: false,
            to_daemon: Vec::new(),
            to_shim: Vec::new(),
            daemon: DaemonId::default(),
            failures_left: bound.failures,
            sights: 0,
        };
        world.take(model, Step::Connect);
        world.take(model, Step::Hear);
        world
    }

    pub fn saw(&self, sight: Sight) -> bool {
        self.sights & 1 << sight as u32 != 0
    }

    fn see(&mut self, sight: Sight, seen: bool) {
        self.sights |= u32::from(seen) << sight as u32;
    }

    fn blocked(&self) -> bool {
        matches!(self.unfinished, Some(Piece::Whole(_)))
    }

    pub fn steps(&self, model: &Sealpoint, steps: &mut Vec<Step>) {
        let (bound, daemon) = (model.bound, model.daemons.view(self.daemon));
        let mut allow = |step, allowed: bool| steps.extend(allowed.then_some(step));
        let writing = self.unfinished.is_none() && self.calls.len() < bound.calls;
        let holds_call = self.pipe.last().is_some_and(|piece| !matches!(piece, Piece::Cancel(_)));
        allow(Step::Write, writing);
        allow(Step::WriteHalf, writing && bound.ragged);
        allow(Step::WriteBlocked, writing && bound.ragged && holds_call);
        allow(Step::FinishWrite, self.unfinished.is_some());

        let listening = !self.to_shim.iter().any(|news| matches!(news, News::Welcome(_)));
        allow(Step::Read, listening && !self.pipe.is_empty());
        allow(Step::LookEarly, listening && self.pipe.is_empty());
        allow(Step::LookLate, listening && self.pipe.is_empty() && !self.blocked());
        allow(Step::Hear, !self.to_shim.is_empty());
        allow(Step::Connect, !self.connected && self.to_shim.is_empty());

        // A door takes each call as far as the approvals before it reads on.
        let reading = !daemon.calls.iter().any(|call| call.before_approvals);
        allow(Step::Receive, reading && !self.to_daemon.is_empty());
        allow(Step::Daemon(Input::Unlock), daemon.open.is_none() && daemon.unlocks < bound.unlocks);
        allow(Step::Daemon(Input::Lock), daemon.open.is_some());
        for call in &daemon.calls {
            let may_cancel = self.may_cancel && self.unfinished.is_none();
            allow(Step::Cancel(call.call), call.pending && may_cancel);
        }
        work(&daemon).for_each(|input| allow(Step::Daemon(input), true));

        let unlucky = self.failures_left > 0;
        allow(Step::Daemon(Input::Crash), unlucky);
        allow(Step::Disconnect, unlucky && self.connected);
        allow(Step::RestartShim { new_pipe: false }, unlucky);
        allow(Step::RestartShim { new_pipe: true }, unlucky);
    }

    pub fn after(&self, model: &Sealpoint, step: Step) -> Self {
        let mut next = Self { sights: 0, ..self.clone() };
        next.take(model, step);
        next
    }

    fn take(&mut self, model: &Sealpoint, step: Step) {
        let daemon = model.daemons.view(self.daemon);
        let (open, call) = (daemon.open, self.calls.len() as u8);
        if matches!(step, Step::Write | Step::WriteHalf | Step::WriteBlocked) {
            let written = open.map_or(Written::WhileLocked, |_| Written::InThisEpoch);
            self.calls.push(Truth { written, healthy: self.cue, ..Truth::default() });
        }
        match step {
            Step::Write => self.pipe.push(Piece::Whole(call)),
            Step::WriteHalf => {
                self.pipe.push(Piece::Head);
                self.unfinished = Some(Piece::Tail(call));
            }
            Step::WriteBlocked => self.unfinished = Some(Piece::Whole(call)),
            Step::FinishWrite => self.pipe.extend(self.unfinished.take()),
            Step::Cancel(call) => {
                self.pipe.push(Piece::Cancel(call));
                self.may_cancel = false;
            }
            Step::Read => {
                let piece = self.pipe.remove(0);
                self.tell_shim(model, Event::Read(piece));
            }
            Step::LookEarly => self.tell_shim(model, Event::Look { early: true }),
            Step::LookLate => self.tell_shim(model, Event::Look { early: false }),
            Step::Hear => {
                let news = self.to_shim.remove(0);
                self.tell_shim(model, Event::Hear(news, self.pipe_born));
            }
            Step::Connect => self.connect(model, open),
            Step::Receive => {
                let input = self.to_daemon.remove(0);
                self.tell_daemon(model, input);
            }
            Step::Daemon(input) => self.tell_daemon(model, input),
            Step::Disconnect => self.failure(),
            Step::RestartShim { new_pipe } => {
                self.failure();
                if new_pipe {
                    (self.pipe, self.unfinished) = (Vec::new(), None);
                    (self.pipe_born, self.cue) = (Pipe(2 * daemon.unlocks), open.is_some());
                }
                self.shim = ShimId::default();
                self.connect(model, open);
            }
        }
        while !model.bound.staged
            && let Some(input) = work(&model.daemons.view(self.daemon)).next()
        {
            self.tell_daemon(model, input);
        }
    }

    fn tell_shim(&mut self, model: &Sealpoint, event: Event) {
        let (next, effects) = model.shims.step(self.shim, event, self.connected);
        self.shim = next;
        self.to_daemon.extend(&effects.to_daemon);
        effects.sights.iter().for_each(|sight| self.see(*sight, true));
        for &call in &effects.not_run {
            self.calls[usize::from(call)].not_run = true;
            self.see(Sight::SentThoughReportedNotRun, self.calls[usize::from(call)].sent);
        }
        // An acknowledgement is the earliest moment at which `sp unlock` can return.
        let open = model.daemons.view(self.daemon).open;
        self.cue |= open.is_some() && effects.adopted == open;
        match event {
            Event::Look { .. } => {
                self.see(Sight::BlockedWriterOutwaited, self.blocked() && effects.draining)
            }
            Event::Hear(News::Answer, _) => self.cue |= !effects.draining,
            _ => {}
        }
    }

    fn connect(&mut self, model: &Sealpoint, open: Option<u8>) {
        (self.connected, self.to_shim) = (true, vec![News::Welcome(open)]);
        self.tell_shim(model, Event::Connect);
    }

    /// The connection ends. The daemon still reads what the socket holds.
    fn failure(&mut self) {
        self.failures_left -= 1;
        self.withdraw_cue();
        if std::mem::take(&mut self.connected) {
            self.to_daemon.push(Input::Leave);
            self.to_shim.push(News::HungUp);
        }
    }

    fn withdraw_cue(&mut self) {
        self.cue = false;
        self.to_shim.retain(|news| *news != News::Answer);
        self.calls.iter_mut().for_each(|call| call.healthy = false);
    }

    fn tell_daemon(&mut self, model: &Sealpoint, input: Input) {
        let (next, effects) = model.daemons.step(self.daemon, input);
        let daemon = model.daemons.view(next);
        self.daemon = next;
        effects.sights.iter().for_each(|sight| self.see(*sight, true));
        match input {
            Input::Unlock => {
                self.to_shim.extend(daemon.open.filter(|_| self.connected).map(News::Opened))
            }
            Input::Lock => {
                self.withdraw_cue();
                self.to_shim.extend(self.connected.then_some(News::Locked));
            }
            Input::Crash => {
                self.failure();
                self.to_daemon.clear();
            }
            Input::Call { call, .. } => {
                let healthy = std::mem::take(&mut self.calls[usize::from(call)].healthy);
                let refused = effects.refused_at_gate;
                self.see(
                    if refused { Sight::HealthyButStale } else { Sight::HealthyAdmitted },
                    healthy,
                );
                self.see(Sight::StaleRefused, refused && daemon.open.is_some());
            }
            _ => {}
        }
        if daemon.open.is_none() {
            let overtaken =
                self.calls.iter_mut().filter(|call| call.written == Written::InThisEpoch);
            overtaken.for_each(|call| call.written = Written::Earlier);
        }

        let fresh = |call: u8| self.calls[usize::from(call)].written == Written::InThisEpoch;
        let asking = daemon.calls.iter().filter(|call| call.pending);
        let (fresh, stale): (Vec<_>, Vec<_>) = asking.partition(|call| fresh(call.call));
        self.see(
            Sight::CardWithoutFreshCall,
            !stale.is_empty() || daemon.cards.len() > fresh.len(),
        );
        if let Some(call) = effects.sent {
            let Truth { written, sent, not_run, .. } = self.calls[usize::from(call)];
            self.calls[usize::from(call)].sent = true;
            self.see(Sight::SentThoughWrittenLocked, written == Written::WhileLocked);
            self.see(Sight::SentAfterItsLock, written == Written::Earlier);
            self.see(Sight::SentTwice, sent);
            self.see(Sight::SentThoughReportedNotRun, not_run);
            self.see(Sight::SentInLastEpoch, daemon.unlocks == model.bound.unlocks);
            self.see(Sight::SentAfterFailure, self.failures_left < model.bound.failures);
        }
        for &call in &effects.ended {
            self.calls[usize::from(call)].written = Written::Earlier;
            let awaited = !self.cue && self.calls.len() < model.bound.calls;
            let answered = awaited && self.connected && daemon.open.is_some();
            self.to_shim.extend(answered.then_some(News::Answer));
        }
    }
}

/// What the daemon and its owner can do next for the calls under way.
pub fn work(daemon: &View) -> impl Iterator<Item = Input> {
    let moving = daemon.calls.iter().filter(|call| !call.pending);
    moving.map(|call| Input::Advance(call.call)).chain((0..daemon.cards.len()).map(Input::Approve))
}
