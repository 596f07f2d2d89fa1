//! Revokes, cancellations, changes and locks at every stage of three calls. The fence has no part in
//! this, so the calls go straight to the daemon.

use stateright::{Checker, HasDiscoveries, Model, Property};

use crate::Sight;
use crate::daemon::Input;
use crate::replay::{DaemonId, Replays};

const CALLS: u8 = 3;
const UNLOCKS: u8 = 2;

struct Rights(Replays);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct State {
    daemon: DaemonId,
    calls: u8,
    /// What the last step showed.
    sights: Vec<Sight>,
    sent: bool,
}

macro_rules! never {
    ($name:literal, $sight:ident) => {
        Property::<Rights>::always($name, |_, state| !state.sights.contains(&Sight::$sight))
    };
}

macro_rules! sometimes {
    ($name:literal, $sight:ident) => {
        Property::<Rights>::sometimes($name, |_, state| state.sights.contains(&Sight::$sight))
    };
}

impl Model for Rights {
    type State = State;
    type Action = Input;

    fn init_states(&self) -> Vec<State> {
        vec![State::default()]
    }

    fn actions(&self, state: &State, inputs: &mut Vec<Input>) {
        let daemon = self.0.view(state.daemon);
        if daemon.open.is_some() {
            inputs.extend([Input::Lock, Input::Leave, Input::Change, Input::Recall]);
            let call = Input::Call { call: state.calls, stamp: daemon.open };
            inputs.extend((state.calls < CALLS).then_some(call));
        } else if daemon.unlocks < UNLOCKS {
            inputs.push(Input::Unlock);
        }
        inputs.extend(daemon.calls.iter().map(|call| Input::Cancel(call.call)));
        inputs.extend(crate::world::work(&daemon));
    }

    fn next_state(&self, state: &State, input: Input) -> Option<State> {
        let (daemon, effects) = self.0.step(state.daemon, input);
        let calls = state.calls + u8::from(matches!(input, Input::Call { .. }));
        Some(State { daemon, calls, sights: effects.sights.clone(), sent: effects.sent.is_some() })
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            never!("nothing is sent once a right is taken from it", SentThoughWithdrawn),
            never!("such a call stops waiting", WaitsThoughWithdrawn),
            never!("no call ends for a right taken from another", EndedWithoutCause),
            never!("nothing is cleared without its approvals", ClearedUnapproved),
            sometimes!("a card is withdrawn", CardWithdrawn),
            sometimes!("a call ends past its card", WithdrawnPastItsCard),
            sometimes!("written bytes are discarded without a lock", WithdrawnFromKernel),
            Property::<Self>::sometimes("a call is sent", |_, state| state.sent),
        ]
    }
}

#[test]
fn no_interleaving_of_revokes_cancellations_and_changes_gets_a_call_past_its_lease() {
    let checker = Rights(Replays::new()).checker().finish_when(HasDiscoveries::AnyFailures);
    let checked = checker.spawn_bfs().join();
    println!("{} states, {} steps", checked.unique_state_count(), checked.state_count());
    checked.assert_properties();
}
