//! Every operation as every role, on the server's own wire.

use std::collections::BTreeMap;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::str::FromStr;

use sealpoint_core::action::{Action, Target};
use sealpoint_core::authorize::authorize;
use sealpoint_core::change::Change;
use sealpoint_core::mcp::{LocalServer, McpTarget, Server as McpServer};
use sealpoint_core::op::{Hidden, Op, OpError, Principal, Query, Role};
use sealpoint_core::record::Event;
use sealpoint_core::reply::Reply;
use sealpoint_core::secret::{DataKey, Passphrase, SecretValue};
use sealpoint_core::team::{EnrolledBy, Hash, Issued, Member, Proof, Team, TeamChange, TeamRole};
use sealpoint_core::time::{Span, Time};
use sealpoint_remote::{ConnectError, Server};
use sealpoint_testkit::{Home, PASSPHRASE, Receiver, SECRET, Served, TIMEOUT};
use sealpoint_wire::frame;
use sealpoint_wire::owner::{
    Greeting, LOGIN_HEADER, MEMBER_MESSAGE_BYTES, OwnerRequest, SUBPROTOCOL,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

type Roles = &'static [&'static str];
const OWNER: Roles = &[];
const ADMIN: Roles = &["admin"];
const APPROVER: Roles = &["approver"];
const AUDITOR: Roles = &["auditor"];
const EITHER: Roles = &["admin", "approver"];
const ANY: Roles = &["admin", "approver", "auditor"];

/// The patterns form a `match` without a wildcard, so a new variant doesn't compile without its row.
macro_rules! table {
    ($($pattern:pat => $roles:expr, $sample:expr;)*) => {{
        let rows = vec![$({
            let sample = $sample;
            assert!(matches!(sample, $pattern), "{sample:?}");
            (sample, $roles)
        }),*];
        #[allow(unreachable_patterns)]
        rows.iter().for_each(|(sample, _)| match sample { $($pattern => ()),* });
        rows
    }};
}

fn it<T: FromStr<Err: std::fmt::Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

fn from<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn value() -> SecretValue {
    SecretValue::new("a value that is long enough".into())
}

fn issued() -> Issued {
    Issued::fresh("", Span::seconds(60)).1
}

/// Those that are allowed name nothing that exists, or leave the next role's rows as they are.
#[rustfmt::skip]
fn operations() -> Vec<(Op, Roles)> {
    let (card, name) = (|| "a-0".into(), || it("none"));
    let call = r#"{"action": "api", "path": "/"}"#;
    let export = "version = 1\n";
    table! {
        Op::Status => ANY, Op::Status;
        Op::Locks => ANY, Op::Locks;
        Op::Sessions => ANY, Op::Sessions;
        Op::SignIn => OWNER, Op::SignIn;
        Op::OpenConsole => ANY, Op::OpenConsole;
        Op::Detach => ANY, Op::Detach;
        Op::Cards => EITHER, Op::Cards;
        Op::Card(_) => EITHER, Op::Card(card());
        Op::Deny(_) => EITHER, Op::Deny(card());
        Op::DenyWithReason { .. } => EITHER, Op::DenyWithReason { card: card(), reason: "no".into() };
        Op::EndGrant(_) => EITHER, Op::EndGrant("g-0".into());
        Op::Revoke(_) => EITHER, Op::Revoke("s-0".into());
        Op::Challenge(_) => APPROVER, Op::Challenge(Some(card()));
        Op::Approve { .. } => APPROVER, Op::Approve { card: card(), scope: Default::default(), grant: None };
        Op::ReadJournal => AUDITOR, Op::ReadJournal;
        Op::Checkpoint => AUDITOR, Op::Checkpoint;
        Op::Query(Query::Inventory) => ANY, Op::Query(Query::Inventory);
        Op::Query(Query::Export) => ADMIN, Op::Query(Query::Export);
        Op::Query(Query::Plan { .. }) => ADMIN, Op::Query(Query::Plan { toml: export.into(), prune: true });
        Op::Query(Query::Check { .. }) => ADMIN, Op::Query(Query::Check { tool: "http_request".into(), arguments: call.into(), profile: None });
        Op::Query(Query::Holds(_)) => ADMIN, Op::Query(Query::Holds(vec![(name(), Hidden(value()))]));
        Op::Query(Query::Definitions) => OWNER, Op::Query(Query::Definitions);
        Op::Query(Query::Adoptions) => OWNER, Op::Query(Query::Adoptions);
        Op::Change(_) => ADMIN, Op::Change(Vec::new());
        Op::Call { .. } => ADMIN, Op::Call { stamp: None, tool: "http_request".into(), arguments: call.into(), folder: None };
        Op::TestNotice => ADMIN, Op::TestNotice;
        Op::Stop => OWNER, Op::Stop;
        Op::Unlock { .. } => OWNER, Op::Unlock { if_locks: None };
        Op::Recognize(_) => OWNER, Op::Recognize(vec!["a guess".into()]);
        Op::FailedUnlock { .. } => OWNER, Op::FailedUnlock { command: "up".into() };
        Op::PrepareSshKey { .. } => OWNER, Op::PrepareSshKey { name: name(), passphrase: None };
        Op::Release { .. } => OWNER, Op::Release { actions: vec![it("api")], file: "none".into() };
        Op::Rekey { .. } => OWNER, Op::Rekey { key: Hidden(DataKey::new(vec![0; 32])), slots: json!([]), changes: vec![], recovered: false };
        Op::FetchFailure(_) => OWNER, Op::FetchFailure(name());
        Op::Record(_) => OWNER, Op::Record(Event::Stop);
        Op::Archive(_) => OWNER, Op::Archive(1);
        Op::LockReplica => OWNER, Op::LockReplica;
        Op::Accept => OWNER, Op::Accept;
        Op::Lock => EITHER, Op::Lock;
    }
}

#[rustfmt::skip]
fn changes(me: &str) -> Vec<(Change, Roles)> {
    use {Change as C, TeamChange as T};
    let action = |target| Box::new(Action::new(it("none"), target));
    let http = || action(Target::Http(Box::default()));
    let local = || {
        let (plain_env, secret_env) = (BTreeMap::new(), BTreeMap::new());
        let server = LocalServer { command: vec!["/bin/true".into()], folder: None, plain_env, secret_env, sandbox: None };
        action(Target::Mcp(Box::new(McpTarget { server: McpServer::Local(server), tools: vec![] })))
    };
    let ssh = |command: Option<&str>| action(from(json!({"ssh": {
        "to": "u@localhost", "secret": "none", "host_key": "", "proxy_command": command, "allows_all": true,
    }})));
    let profile = json!({"name": "none", "actions": ["none"], "folders": [], "allow": [], "deny": [], "confirm": [], "limits": [], "unattended": false});
    let fetch = json!({"source": {"from": {"command": ["/bin/true"]}, "refresh": "1m", "env": []}, "environment": []});
    let adoption = json!({"action": "none", "client": "", "file": "", "place": [], "entry": {}, "gaps": []});
    let trusted = json!({"exe": {"path": "/none", "sha256": ""}, "added": Time::now()});
    let passkey = json!({"name": "none", "added": Time::now(), "origin": "", "credential_id": [], "user_handle": [], "key": [], "state": []});
    let token = json!({"name": "none", "issued": issued(), "profile": "none", "session_card": true});
    let workload = json!({"name": "none", "issuer": "", "audience": "", "claims": [], "profile": "none"});
    let member = Member { name: it("admin"), id: String::new(), proof: Proof::Login(Hash::of("")), expires: Time::now() };
    let (hash, roles) = (Hash::of(""), || [TeamRole::Admin].into());
    table! {
        C::SetSecret { .. } => ADMIN, C::SetSecret { name: it("set"), value: value(), confirm: None };
        C::NewSecret { .. } => ADMIN, C::NewSecret { name: it("set"), value: value() };
        C::SetExpiry { .. } => ADMIN, C::SetExpiry { name: it("none"), expires: None };
        C::RemoveSecret(_) => ADMIN, C::RemoveSecret(it("none"));
        C::RollBackSecret(_) => ADMIN, C::RollBackSecret(it("none"));
        C::ConfirmTargets { .. } => ADMIN, C::ConfirmTargets { name: it("none"), targets: vec![] };
        C::SetConfirm { .. } => ADMIN, C::SetConfirm { name: it("none"), confirm: false };
        C::MarkSecret { .. } => ADMIN, C::MarkSecret { name: it("none"), verify: false };
        C::AddAction(_) => ADMIN, C::AddAction(*http());
        C::AddAction(_) => ADMIN, C::AddAction(*ssh(None));
        C::AddAction(_) => OWNER, C::AddAction(*ssh(Some("/bin/true")));
        C::AddAction(_) => OWNER, C::AddAction(*local());
        C::ReplaceAction { .. } => ADMIN, C::ReplaceAction { old: http(), new: http() };
        C::ReplaceAction { .. } => OWNER, C::ReplaceAction { old: http(), new: local() };
        C::ReplaceAction { .. } => OWNER, C::ReplaceAction { old: local(), new: local() };
        C::RemoveAction(_) => ADMIN, C::RemoveAction(it("none"));
        C::SetProfile { .. } => ADMIN, C::SetProfile { old: None, new: from(profile) };
        C::RemoveProfile(_) => ADMIN, C::RemoveProfile(it("none"));
        C::SetLogin { .. } => ADMIN, C::SetLogin { action: http(), value: value(), renewal: true };
        C::Configure { .. } => ADMIN, C::Configure { key: "none".into(), value: String::new() };
        C::Distrust(_) => ADMIN, C::Distrust("/none".into());
        C::SetSource { .. } => OWNER, C::SetSource { name: it("none"), fetch: from(fetch), confirm: None };
        C::MarkUnproved { .. } => OWNER, C::MarkUnproved { name: it("none"), action: it("none") };
        C::Adopt(_) => OWNER, C::Adopt(from(adoption));
        C::RememberToken { .. } => OWNER, C::RememberToken { action: it("none"), value: value() };
        C::Trust(_) => OWNER, C::Trust(from(trusted));
        C::AddPasskey(_) => OWNER, C::AddPasskey(from(passkey));
        C::RemovePasskey(_) => OWNER, C::RemovePasskey("none".into());
        C::AddReplica(_) => OWNER, C::AddReplica(from(json!({"id": "b.00000000", "keys": {}, "log": "", "added": Time::now()})));
        C::RemoveReplica(..) => OWNER, C::RemoveReplica(from(json!("b.00000000")), from(json!({"time": Time::now(), "rows": 1, "head": ""})));
        C::By(_) => OWNER, C::By(member);
        C::Team(T::AddToken(_)) => ADMIN, C::Team(T::AddToken(from(token)));
        C::Team(T::RevokeToken(_)) => ADMIN, C::Team(T::RevokeToken(it("none")));
        C::Team(T::AddWorkload(_)) => ADMIN, C::Team(T::AddWorkload(from(workload)));
        C::Team(T::RemoveWorkload(_)) => ADMIN, C::Team(T::RemoveWorkload(it("none")));
        C::Team(T::AddPerson { .. }) => ADMIN, C::Team(T::AddPerson { name: it(me), roles: roles(), email: None });
        C::Team(T::EditPerson { .. }) => ADMIN, C::Team(T::EditPerson { name: it(me), roles: roles(), email: None });
        C::Team(T::RemovePerson(_)) => ADMIN, C::Team(T::RemovePerson(it("none")));
        C::Team(T::Reset(_)) => ADMIN, C::Team(T::Reset(it("none")));
        C::Team(T::Invite { .. }) => ADMIN, C::Team(T::Invite { name: it("none"), invitation: issued() });
        C::Team(T::Invite { .. }) => ANY, C::Team(T::Invite { name: it(me), invitation: issued() });
        C::Team(T::LogOut { .. }) => ADMIN, C::Team(T::LogOut { name: it("none"), login: hash });
        C::Team(T::LogOut { .. }) => ANY, C::Team(T::LogOut { name: it(me), login: hash });
        C::Team(T::Enrol { .. }) => OWNER, C::Team(T::Enrol { name: it(me), by: EnrolledBy::Subject("x".into()), login: Some(issued()), passkey: None });
    }
}

fn everything(me: &str) -> impl Iterator<Item = (Op, Roles)> {
    let changes = changes(me).into_iter().map(|(change, roles)| (Op::Change(vec![change]), roles));
    changes.chain(operations())
}

fn open(
    served: &Served,
    path: &str,
    secret: &str,
    login: &str,
) -> Result<UnixStream, ConnectError> {
    let server = Server::new(it(&served.url()), Some(&served.ca_file())).unwrap();
    let hash = Hash::of(login).to_string();
    let headers = [("authorization", format!("Bearer {secret}")), (LOGIN_HEADER, hash)];
    server.open(path, &SUBPROTOCOL, &headers)
}

fn read(file: &Path) -> String {
    std::fs::read_to_string(file).unwrap()
}

/// The person is named after their one role, and so is the secret of their login.
fn enrol(served: &Served, role: &str) {
    open(served, "/enrol", &read(&served.invitation(role, &["--role", role])), role).unwrap();
}

fn connect(served: &Served, secret: &str) -> UnixStream {
    let stream = open(served, "/owner", secret, "").unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    assert_eq!(frame::receive::<Greeting>(&stream).unwrap().person, Some(it(secret)));
    stream
}

fn ask(stream: &UnixStream, key: Option<&DataKey>, op: Op) -> std::io::Result<Reply> {
    frame::send(stream, &OwnerRequest::new(key, op))?;
    loop {
        let reply: Value = frame::receive(stream)?;
        let text = reply.to_string();
        assert!(!text.contains(SECRET) && !text.contains("our-topic"), "{text}");
        if reply.get("view").is_none() {
            return Ok(serde_json::from_str(&text)?);
        }
    }
}

fn is_turned_away(opened: Result<UnixStream, ConnectError>) -> bool {
    matches!(opened, Err(ConnectError::Refused { status: 401, .. }))
}

#[test]
fn every_operation_takes_its_role() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    // Neither of these may reach a person, though the owner has typed them in.
    let header = format!("x-key: {SECRET}");
    home.add_action("typed", &receiver, &["--secret", "token", "--header", &header]);
    home.configure("notify-url", &format!("{}/our-topic/{SECRET}", receiver.url()));
    let served = Served::open(&home);
    let sealed = sealpoint_vault::Sealed::read(&home.dir().join("vault")).unwrap();
    let key = sealed.unwrap_key(&Passphrase::new(PASSPHRASE.into())).unwrap();

    for role in ANY {
        enrol(&served, role);
        let stream = connect(&served, role);
        for (op, roles) in everything(role) {
            let asked = format!("{op:?}");
            // Not even the data key makes a person more than they are.
            let reply = ask(&stream, Some(&key), op).unwrap();
            let is_refused = matches!(&reply, Reply::Failed(OpError::Refused(why))
                if why.starts_with("only the owner") || why.starts_with("this takes the role"));
            assert_eq!(!is_refused, roles.contains(role), "{role}: {asked}: {reply:?}");
        }
        home.unlock();
    }

    let agent =
        Principal { role: Role::Agent, connection: "r".into(), program: Default::default() };
    for (op, _) in everything("admin") {
        assert!(authorize(&agent, &op, || Err(OpError::locked())).is_err(), "an agent: {op:?}");
    }
    let token = read(&served.token("laptop", &["--person", "admin"]));
    let invitation = read(&served.invitation("new", &["--role", "admin"]));
    for secret in [token.as_str(), &invitation, "a stranger", &Hash::of("admin").to_string()] {
        assert!(is_turned_away(open(&served, "/owner", secret, "")), "{secret}");
    }
    assert!(is_turned_away(open(&served, "/enrol", &token, "new")));
    // With another's hash as their own, the newcomer would get that person's commands.
    assert!(open(&served, "/enrol", &invitation, "admin").is_err());
    open(&served, "/enrol", &invitation, "new").unwrap();
}

#[test]
fn a_removed_person_reads_nothing_further_and_connections_are_bounded() {
    let home = Home::initialized();
    let served = Served::open(&home);
    enrol(&served, "auditor");

    let large = connect(&served, "auditor");
    let size = u32::try_from(MEMBER_MESSAGE_BYTES + 1).unwrap().to_be_bytes();
    std::io::Write::write_all(&mut &large, [size, [0; 4]].as_flattened()).unwrap();
    let refusal = frame::receive::<Value>(&large).unwrap().to_string();
    assert!(refusal.contains("too large"), "{refusal}");

    let (command, console) = (connect(&served, "auditor"), connect(&served, "auditor"));
    assert!(matches!(ask(&console, None, Op::OpenConsole).unwrap(), Reply::Done));
    let more = std::iter::from_fn(|| open(&served, "/owner", "auditor", "").ok());
    let more: Vec<_> = more.take(40).collect();
    assert!((29..=30).contains(&more.len()), "{}", more.len());

    home.owner(&["person", "rm", "auditor"]).ok();
    let reply = ask(&command, None, Op::Status).unwrap();
    assert!(matches!(reply, Reply::Failed(OpError::SignedOut)), "{reply:?}");
    assert!(ask(&command, None, Op::Status).is_err());
    let last = std::iter::from_fn(|| frame::receive::<Value>(&console).ok()).take(50).last();
    let view = &last.unwrap()["view"];
    assert_eq!((&view["signed_out"], &view["status"]["state"]), (&json!(true), &json!("stopped")));
    assert!(is_turned_away(open(&served, "/owner", "auditor", "")));
    assert_eq!(home.state(), "open");
}

#[test]
fn a_connection_ends_with_the_login_that_proved_it() {
    let home = Home::initialized();
    let served = Served::open(&home);
    enrol(&served, "admin");
    enrol(&served, "auditor");
    let inventory = |stream: &UnixStream| ask(stream, None, Op::Query(Query::Inventory)).unwrap();
    let is_signed_out = |reply: Reply| matches!(reply, Reply::Failed(OpError::SignedOut));

    // Whoever can write the manifest gives the admin a further login, and the auditor a further role.
    home.stop();
    let file = home.dir().join("manifest.json");
    let mut manifest: Value = serde_json::from_str(&read(&file)).unwrap();
    let people = &mut manifest["team"]["people"];
    let added = Issued::of(Hash::of("added"), Span::seconds(3600));
    people[0]["logins"].as_array_mut().unwrap().push(json!(added));
    people[1]["roles"] = json!(["admin"]);
    std::fs::write(&file, manifest.to_string()).unwrap();
    let served = Served::on_port(&home, served.port);
    let added = open(&served, "/owner", "added", "").unwrap();
    added.set_read_timeout(Some(TIMEOUT)).unwrap();
    assert_eq!(frame::receive::<Greeting>(&added).unwrap().person, Some(it("admin")));
    let [admin, other, auditor] = ["admin", "admin", "auditor"].map(|it| connect(&served, it));
    home.unlock();
    assert!(is_signed_out(inventory(&added)));
    let reply = ask(&auditor, None, Op::Query(Query::Export)).unwrap();
    assert!(format!("{reply:?}").contains("this takes the role admin"), "{reply:?}");

    assert!(!matches!(inventory(&other), Reply::Failed(_)));
    let log_out = TeamChange::LogOut { name: it("admin"), login: Hash::of("admin") };
    let reply = ask(&admin, None, Op::Change(vec![Change::Team(log_out)])).unwrap();
    assert!(!matches!(reply, Reply::Failed(_)), "{reply:?}");
    assert!(is_signed_out(inventory(&other)));
}

#[test]
fn a_proof_counts_only_while_the_person_has_it() {
    let (now, day) = (Time::now(), Span::seconds(86_400));
    let with_email = |email: &str| TeamChange::EditPerson {
        name: it("ann"),
        roles: [TeamRole::Admin].into(),
        email: Some(email.into()),
    };
    let mut team = Team::default();
    for change in [
        TeamChange::AddPerson { name: it("ann"), roles: [TeamRole::Admin].into(), email: None },
        with_email("wrong@example.com"),
        TeamChange::Enrol {
            name: it("ann"),
            by: EnrolledBy::Subject("first".into()),
            login: Some(Issued::of(Hash::of("login"), Span::seconds(3600))),
            passkey: None,
        },
    ] {
        team.apply(&change, &Default::default()).unwrap();
    }
    let holds = |team: &Team, proof: Proof, at: Time| {
        team.current(&team.people[0].member(proof, now.plus(2 * day.0)), at).is_some()
    };
    let account = |subject: &str| Proof::Account {
        subject: subject.into(),
        email: Some("wrong@example.com".into()),
    };
    assert!(holds(&team, Proof::Login(Hash::of("login")), now));
    // The manifest may have given the login a later end than the vault does.
    assert!(!holds(&team, Proof::Login(Hash::of("login")), now.plus(day.0)));
    assert!(!holds(&team, Proof::Passkey(vec![1]), now));
    assert!(holds(&team, account("first"), now) && !holds(&team, account("second"), now));
    // Otherwise a code from before would bind the old account again.
    team.apply(&with_email("right@example.com"), &Default::default()).unwrap();
    assert!(!holds(&team, account("first"), now));
}
