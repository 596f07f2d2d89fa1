//! A checker must copy its states, and a gate, a approvals or a permit can't be copied. So a state names
//! its daemon by a number, and the daemon is rebuilt from a history that led to it.
//!
//! Daemons with the same `View` count as one, and each of their steps is replayed only once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use crate::daemon::{Daemon, Effects, Input, View};

/// The default is a daemon that has just started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct DaemonId(usize);

pub struct Replays(Mutex<Known>);

struct Known {
    nodes: Vec<Node>,
    ids: HashMap<Arc<View>, DaemonId>,
}

struct Node {
    view: Arc<View>,
    history: Vec<Input>,
    next: Vec<(Input, DaemonId, Arc<Effects>)>,
}

impl Replays {
    pub fn new() -> Self {
        let mut known = Known { nodes: Vec::new(), ids: HashMap::new() };
        known.id(Daemon::new().view(), Vec::new());
        Self(Mutex::new(known))
    }

    pub fn view(&self, id: DaemonId) -> Arc<View> {
        Arc::clone(&self.0.lock().unwrap().nodes[id.0].view)
    }

    pub fn step(&self, from: DaemonId, input: Input) -> (DaemonId, Arc<Effects>) {
        let mut known = self.0.lock().unwrap();
        let node = &known.nodes[from.0];
        if let Some((_, to, effects)) = node.next.iter().find(|(tried, ..)| *tried == input) {
            return (*to, Arc::clone(effects));
        }
        let (mut daemon, mut history) = (Daemon::new(), node.history.clone());
        history.iter().for_each(|earlier| drop(daemon.take(*earlier)));
        assert_eq!(daemon.view(), *node.view, "a replay must end where it did before");
        let effects = Arc::new(daemon.take(input));
        history.push(input);
        let to = known.id(daemon.view(), history);
        known.nodes[from.0].next.push((input, to, Arc::clone(&effects)));
        (to, effects)
    }
}

impl Known {
    fn id(&mut self, view: View, history: Vec<Input>) -> DaemonId {
        let view = Arc::new(view);
        *self.ids.entry(Arc::clone(&view)).or_insert_with(|| {
            self.nodes.push(Node { view, history, next: Vec::new() });
            DaemonId(self.nodes.len() - 1)
        })
    }
}
