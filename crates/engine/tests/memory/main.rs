//! The engine with no home, daemon or socket. No call here gets as far as a target: its secret is
//! missing, so one that passes every step ends with `authorization_needed`.

#![expect(clippy::unwrap_used, clippy::indexing_slicing, reason = "all of this is test code")]

mod storage;

use std::sync::Arc;

use sealpoint_actions::Keepers;
use sealpoint_core::change::Change;
use sealpoint_core::id::{CardId, Epoch, RunId, Ticket};
use sealpoint_core::op::{Hidden, Op, OpError, Principal, Query, Role, Touch};
use sealpoint_core::record::{Decision, Entry, Event};
use sealpoint_core::refusal::Code;
use sealpoint_core::reply::Reply;
use sealpoint_core::secret::{DataKey, Passphrase, SecretValue};
use sealpoint_engine::{Engine, Incoming, Listing, OwnerConnection};
use sealpoint_vault::{RecoveryCode, Vault};
use serde_json::json;
use storage::Memory;
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, yield_now};

const PASSED_EVERY_STEP: Code = Code::AuthorizationNeeded;

struct Scene {
    engine: Arc<Engine>,
    memory: Memory,
    vault: Vault,
    key: DataKey,
    agent: RunId,
}

impl Scene {
    /// An open vault with the action `api`, which denies DELETE and asks about POST.
    fn open() -> Self {
        let code = RecoveryCode::fresh();
        let (vault, key) = Vault::create(&passphrase(), &code, |_| json!(null)).unwrap();
        let memory = Memory::new(&vault);
        let (store, writer) = (Arc::new(memory.clone()), Box::new(memory.clone()));
        let (listing, keepers) =
            (Listing::new(&[], &[]), Keepers::of(env!("CARGO_TARGET_TMPDIR").as_ref()));
        let engine = Engine::new(store.clone(), writer, listing, keepers, Some(store));
        let mut scene = Self { engine, memory, vault, key, agent: RunId::fresh() };

        let token = "token".parse().unwrap();
        let value = SecretValue::new("a-secret-of-some-length".into());
        scene.owner(Op::Change(vec![
            Change::NewSecret { name: Clone::clone(&token), value },
            action("api"),
        ]));
        scene.owner(Op::Change(vec![Change::RemoveSecret(token)]));
        scene.owner(Op::Unlock { if_locks: None });
        scene.agent = scene.engine.connect(|_| ());
        scene
    }

    fn admin(&self, role: Role, op: Op) -> Result<Reply, OpError> {
        self.engine.admin(&self.principal(role), op)
    }

    fn principal(&self, role: Role) -> Principal {
        Principal { role, connection: self.agent.clone(), program: Arc::default() }
    }

    fn owner(&self, op: Op) -> Reply {
        self.admin(Role::Owner(self.key.clone()), op).unwrap()
    }

    fn approve(&self) {
        self.owner(approval(self.engine.cards()[0].clone()));
    }

    /// Returns once the call has ended or waits.
    async fn call(&self, stamp: Option<Epoch>, method: &str) -> JoinHandle<Code> {
        let arguments = json!({"action": "api", "method": method, "path": "/"}).to_string();
        let id = RunId::fresh().call(Ticket(1));
        let call = Incoming::new(id, stamp, "http_request".into(), arguments);
        let (engine, agent) = (Arc::clone(&self.engine), self.principal(Role::Agent));
        let task =
            tokio::spawn(
                async move { engine.call(&agent, call, |_| ()).await.0.err().unwrap().code },
            );
        yield_now().await;
        task
    }

    async fn admitted() -> Self {
        let scene = Self::open();
        let first = scene.call(scene.engine.epoch(), "GET").await;
        scene.approve();
        assert_eq!(first.await.unwrap(), PASSED_EVERY_STEP);
        scene
    }

    fn allowed_rows(&self) -> usize {
        let is_allowed =
            |row: &&Entry| matches!(row, Entry::Call(call) if call.decision == Decision::Allowed);
        self.memory.state().rows.iter().filter(is_allowed).count()
    }

    fn lock_and_unlock(&mut self) {
        self.admin(Role::Anonymous, Op::Lock).unwrap();
        // An unlock would wait for this front door to adopt the epoch.
        self.engine.disconnect(&self.agent);
        self.owner(Op::Unlock { if_locks: None });
        self.agent = self.engine.connect(|_| ());
    }
}

fn passphrase() -> Passphrase {
    Passphrase::new("x".into())
}

fn action(name: &str) -> Change {
    let toml = format!(
        "version = 1\n[actions.{name}]\nkind = 'http'\nurl = 'https://{name}.invalid'\nauth = 'bearer'\n\
         secret = 'token'\nallow = ['* /**']\ndeny = ['DELETE /**']\nconfirm = ['POST /**']"
    );
    let read =
        sealpoint_blueprint::Blueprint::read(&toml, &sealpoint_engine::BLUEPRINT_KEYS).unwrap();
    Change::AddAction(Clone::clone(read.actions.values().next().unwrap()))
}

fn approval(card: CardId) -> Op {
    Op::Approve { card, scope: Default::default(), grant: None }
}

#[tokio::test]
async fn call_written_before_the_unlock_is_refused_and_raises_no_card() {
    let mut scene = Scene::open();
    let earlier = scene.engine.epoch();
    scene.lock_and_unlock();
    for stamp in [None, earlier] {
        assert_eq!(scene.call(stamp, "GET").await.await.unwrap(), Code::VaultLocked);
    }
    assert_eq!((scene.engine.cards(), scene.allowed_rows()), (vec![], 0));
}

#[tokio::test]
async fn lock_ends_a_call_that_waits_for_its_card() {
    let mut scene = Scene::admitted().await;
    let call = scene.call(scene.engine.epoch(), "POST").await;
    let card = scene.engine.cards()[0].clone();
    scene.lock_and_unlock();
    assert!(scene.admin(Role::Owner(scene.key.clone()), approval(card)).is_err());
    assert_eq!((call.await.unwrap(), scene.allowed_rows()), (Code::VaultLocked, 1));
}

#[tokio::test]
async fn rules_refuse_before_any_card() {
    let scene = Scene::open();
    let call = scene.call(scene.engine.epoch(), "DELETE").await;
    assert!(scene.engine.cards().is_empty());
    assert_eq!(call.await.unwrap(), Code::NotAllowed);
}

#[tokio::test]
async fn call_goes_on_only_with_its_row_durable_and_its_rights_intact() {
    let mut scene = Scene::admitted().await;
    let revoke = |scene: &mut Scene| {
        let Reply::Sessions(sessions) = scene.owner(Op::Sessions) else { unreachable!() };
        scene.owner(Op::Revoke(sessions[0].session_id.clone()));
    };
    let cases: [(fn(&mut Scene), _, _); 3] = [
        (|_| (), Ok(()), PASSED_EVERY_STEP),
        (|_| (), Err("the disk is full".to_owned()), Code::AuditUnavailable),
        (revoke, Ok(()), Code::SessionDenied),
    ];
    for (meanwhile, written, expected) in cases {
        let (disk, held) = oneshot::channel();
        scene.memory.state().next_append = Some(held);
        let call = scene.call(scene.engine.epoch(), "GET").await;
        assert!(!call.is_finished());
        meanwhile(&mut scene);
        disk.send(written).unwrap();
        assert_eq!(call.await.unwrap(), expected);
    }
}

#[tokio::test]
async fn each_role_can_do_only_its_own_operations() {
    let scene = Scene::open();
    let card = || CardId::from("a-1");
    let configure = || Change::Configure { key: "auto-lock".into(), value: "off".into() };
    let rekey = || Op::Rekey {
        key: Hidden(scene.key.clone()),
        slots: json!([]),
        changes: vec![],
        recovered: false,
    };
    // Who may besides the owner, by the letters of `roles`.
    type Make<'a> = Box<dyn Fn() -> Op + 'a>;
    let table: Vec<(Make<'_>, &str)> = vec![
        (Box::new(|| Op::Status), "APCIKO"),
        (Box::new(|| Op::Lock), "APCIKO"),
        (Box::new(|| Op::Deny(card())), "APCIKO"),
        (Box::new(|| Op::Revoke("s-1".into())), "APCIKO"),
        (Box::new(|| Op::DenyWithReason { card: card(), reason: "no".into() }), "APCIKO"),
        (Box::new(|| Op::EndGrant("g-1".into())), "APCIKO"),
        (Box::new(|| Op::Detach), "CIKO"),
        (Box::new(|| Op::SignIn), "P"),
        (Box::new(|| Op::Query(Query::Inventory)), "CIKO"),
        (Box::new(|| Op::Checkpoint), "CIKO"),
        (Box::new(|| approval(card())), "CK"),
        (Box::new(|| Op::Change(vec![Change::RemoveAction("api".parse().unwrap())])), "CI"),
        (Box::new(|| Op::Change(vec![action("elsewhere")])), "I"),
        (Box::new(|| Op::Change(vec![configure()])), ""),
        (Box::new(|| Op::OpenConsole), ""),
        (Box::new(|| Op::Unlock { if_locks: None }), ""),
        (Box::new(|| Op::Query(Query::Definitions)), ""),
        (Box::new(|| Op::Query(Query::Holds(vec![]))), ""),
        (Box::new(|| Op::Query(Query::Export)), ""),
        (Box::new(|| Op::PrepareSshKey { name: "token".parse().unwrap(), passphrase: None }), ""),
        (
            Box::new(|| Op::Call {
                stamp: None,
                tool: String::new(),
                arguments: String::new(),
                folder: None,
            }),
            "",
        ),
        (Box::new(rekey), ""),
        (Box::new(|| Op::Record(Event::Stop)), ""),
        (Box::new(|| Op::Archive(1)), ""),
        (Box::new(|| Op::Accept), ""),
    ];
    let roles = [
        ('-', Role::Agent),
        ('A', Role::Anonymous),
        ('P', Role::Passkey),
        ('C', Role::Console(Touch::None)),
        ('I', Role::Console(Touch::Identity)),
        ('K', Role::Console(Touch::Card(card()))),
        ('O', Role::Console(Touch::Card("a-other".into()))),
    ];
    let Reply::Inventory(inventory) = scene.owner(Op::Query(Query::Definitions)) else {
        unreachable!()
    };
    let may = |role: &Role, op: &Op| {
        sealpoint_core::authorize::authorize(&scene.principal(role.clone()), op, || {
            Ok(*inventory.clone())
        })
        .is_ok()
    };
    for (op, allowed) in table {
        assert!(may(&Role::Owner(scene.key.clone()), &op()));
        for (letter, role) in &roles {
            assert_eq!(may(role, &op()), allowed.contains(*letter), "{role:?} and {:?}", op());
        }
    }
}

#[tokio::test]
async fn wrong_key_is_no_proof() {
    let scene = Scene::open();
    let _call = scene.call(scene.engine.epoch(), "GET").await;
    for op in [approval(scene.engine.cards()[0].clone()), Op::OpenConsole, Op::Query(Query::Export)]
    {
        assert!(scene.admin(Role::Owner(DataKey::new(vec![7; 32])), op).is_err());
    }
    assert_eq!(scene.engine.cards().len(), 1);
}

#[tokio::test]
async fn consoles_lose_their_rights_with_the_key_and_the_web_console_with_a_lock_too() {
    let mut scene = Scene::open();
    let [mut web, mut terminal] = [Op::SignIn, Op::OpenConsole].map(|op| {
        let mut console = OwnerConnection::new(&scene.engine);
        console.handle(Some(scene.key.clone()), None, op).unwrap();
        console
    });
    let works = |console: &mut OwnerConnection| {
        let works = console.handle(None, None, Op::Query(Query::Inventory)).is_ok();
        assert_eq!(console.view().unwrap().signed_out, !works);
        works
    };
    assert!(works(&mut web) && works(&mut terminal));
    scene.lock_and_unlock();
    assert!(!works(&mut web) && works(&mut terminal));

    let new = scene.vault.rekeying(&passphrase(), None).unwrap();
    scene.owner(Op::Rekey {
        key: Hidden(new.key),
        slots: new.slots,
        changes: vec![],
        recovered: false,
    });
    assert!(!works(&mut terminal));
    drop(terminal);
    assert_eq!(scene.engine.epoch(), None);
}
