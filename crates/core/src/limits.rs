//! Every size, depth, count and wait that Sealpoint bounds. `docs/reference/limits.md` lists them.

use std::time::Duration;

pub const KIB: usize = 1024;
pub const MIB: usize = 1024 * KIB;

// Front doors.

/// One line of JSON-RPC, without its line end.
pub const LINE_BYTES: usize = 16 * MIB;
/// Nesting of a call's arguments.
pub const JSON_DEPTH: usize = 64;
/// Messages in one JSON-RPC batch.
pub const BATCH_MESSAGES: usize = 1024;
/// A JSON-RPC id or a progress token, as JSON.
pub const REQUEST_ID_BYTES: usize = KIB;
/// Bytes that a shim queues in either direction before it stops reading what adds to them.
pub const SHIM_BACKLOG_BYTES: usize = 4 * MIB;
/// Replies that a shim buffers without backpressure: those of unfinished batches, and its own.
pub const SHIM_HELD_BYTES: usize = 32 * MIB;
/// Calls that a shim has passed on and not seen answered before it stops reading its input.
pub const SHIM_BACKLOG_CALLS: usize = 4096;
/// The name that a client or a command gives itself.
pub const CLIENT_NAME_CHARS: usize = 100;
/// How long a shim waits for a daemon's welcome before it answers without one.
pub const WELCOME_WAIT: Duration = Duration::from_secs(2);
/// The two parts of a frame on the agent socket.
pub const FRAME_MESSAGE_BYTES: usize = 8 * HEADER_BYTES;
pub const FRAME_PAYLOAD_BYTES: usize = LINE_BYTES + MIB;
/// Calls with `save_to` or `body_file` that one shim has in flight.
pub const SHIM_TRANSFERS: usize = 16;
/// A reply that `save_to` writes.
pub const SAVED_BYTES: u64 = 16 << 30;
/// A `select` filter's text, and its terms and steps.
pub const SELECT_BYTES: usize = 2 * KIB;
pub const SELECT_TERMS: usize = 128;
/// What one filter may do: JSON read, JSON built, and values visited.
pub const SELECT_READ_BYTES: usize = 256 * MIB;
pub const SELECT_BUILT_BYTES: usize = 24 * MIB;
pub const SELECT_VALUES: usize = 4_000_000;

// The fence.

/// With this much input waiting, a writer may be blocked behind it.
pub const CROWDED_BYTES: usize = 4 * KIB;
/// How long crowded input must be empty before no writer counts as blocked.
pub const QUIET: Duration = Duration::from_millis(50);
/// How often a shim polls its input while it measures a pause.
pub const PAUSE_STEP: Duration = Duration::from_micros(200);
/// How often a shim without a daemon tries to connect.
pub const RECONNECT: Duration = Duration::from_millis(50);
/// How long a new daemon lets shims reconnect before its first unlock.
pub const RECONNECT_GRACE: Duration = Duration::from_millis(250);
/// How long an unlock waits for shims to adopt its epoch.
pub const ACKNOWLEDGE_WAIT: Duration = Duration::from_secs(1);

// The daemon.

pub const AGENT_CONNECTIONS: usize = 1024;
/// Front doors inside one `sp run`.
pub const DOORS_PER_RUN: usize = 128;
/// Owner's commands and consoles connected at once.
pub const OWNER_CONNECTIONS: usize = 128;
/// Admitted calls in flight in one session.
pub const CALLS_PER_SESSION: usize = 256;
/// Answers, refusals included, that the daemon owes one front door before it stops reading from it.
pub const UNANSWERED_CALLS: usize = 512;
/// Admitted calls in flight through all front doors.
pub const CALLS_IN_FLIGHT: usize = 2048;
/// Arguments of the calls in flight, small ones aside: in one session, and in all.
pub const BYTES_PER_SESSION: usize = 40 * MIB;
pub const BYTES_IN_FLIGHT: usize = 64 * MIB;
pub const SMALL_CALL_BYTES: usize = 16 * KIB;
/// How long a session counts as active after a call. Meanwhile others start their calls one at a time.
pub const ACTIVE_SESSION: Duration = Duration::from_secs(30);
pub const CARDS_PER_SESSION: usize = 32;
pub const CARDS: usize = 512;
pub const GRANTS_PER_SESSION: usize = 64;
/// The rule that narrows a grant.
pub const GRANT_RULE_BYTES: usize = KIB;
pub const DENIAL_REASON_CHARS: usize = 300;
/// Binary data up to this size is spelled out on a card, after its digest.
pub const SPELLED_BINARY_BYTES: usize = 64;
/// The part of a body that a card shows. A card must show all, so a longer call can't be confirmed.
pub const CARD_BYTES: usize = 256 * KIB;
/// Refused calls whose digests are remembered in order to mark repeats.
pub const REMEMBERED_REFUSALS: usize = 4096;
/// Truncated results kept for `read_result`: for one session, and in all.
pub const OWN_KEPT_RESULT_BYTES: usize = 32 * MIB;
pub const KEPT_RESULT_BYTES: usize = 64 * MIB;
/// A longer result counts against its session's quota of unread results: in memory, then on disk.
pub const SMALL_RESULT_BYTES: usize = 128 * KIB;
pub const UNREAD_MEMORY_BYTES: usize = 16 * MIB;
pub const UNREAD_DISK_BYTES: usize = 256 * MIB;
/// How long a front door may take to read an answer, or to finish a call that it has begun to write.
pub const DOOR_WAIT: Duration = Duration::from_secs(600);
/// One message on the owner socket.
pub const OWNER_MESSAGE_BYTES: usize = 4 * VAULT_BYTES;
/// How long `sp lock` waits for an answer before it kills the daemon.
pub const LOCK_WAIT: Duration = Duration::from_secs(3);
/// How long a lock, already in effect, waits for its rows to reach the disk.
pub const LOCK_BOOKKEEPING: Duration = Duration::from_secs(1);
/// How long an owner's command and the daemon wait for each other.
pub const OWNER_WAIT: Duration = Duration::from_secs(30);
/// How often the daemon checks its sockets and the idle time.
pub const WATCH_INTERVAL: Duration = Duration::from_millis(100);
/// The wall clock and the time since boot are slewed together, so any more between them is a jump.
pub const CLOCK_JUMP: Duration = Duration::from_millis(10);
/// How often a client is told that its call still waits for a card.
pub const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);
/// How long a console shows a card before a key can answer it.
pub const CARD_READING_TIME: Duration = Duration::from_millis(500);
/// How long no other key may follow one that answers a card. Longer than the gaps within a typed word,
/// and than a keyboard's wait before it repeats.
pub const KEY_PAUSE: Duration = Duration::from_millis(700);
/// The latest ended calls, kept for a console that opens later and between two of its views.
pub const FEED_CALLS: usize = 256;
/// A console gets a new view no more often than this, and at least once in each heartbeat.
pub const VIEW_INTERVAL: Duration = Duration::from_millis(50);
pub const VIEW_HEARTBEAT: Duration = Duration::from_secs(1);
/// How often an open daemon signs the rows written since its last checkpoint.
pub const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(5);

// The web console.

/// One request's body.
pub const CONSOLE_REQUEST_BYTES: usize = 512 * KIB;
pub const CONSOLE_CONNECTIONS: usize = 64;
/// Browser tabs signed in at once. A further one signs the oldest out.
pub const CONSOLE_SIGN_INS: usize = 8;
/// How long a sign-in lasts without a request from its tab.
pub const CONSOLE_SILENCE: Duration = Duration::from_secs(300);
/// The pause after a wrong passphrase, during which no other is tried.
pub const WRONG_PASSPHRASE_PAUSE: Duration = Duration::from_secs(1);
/// Rows on one page of a journal.
pub const CONSOLE_PAGE_ROWS: usize = 100;
/// Words in one search.
pub const CONSOLE_SEARCH_WORDS: usize = 32;
/// The timeline counts calls in this many columns, and draws the newest so many changes of state.
pub const TIMELINE_COLUMNS: usize = 120;
pub const TIMELINE_CHANGES: usize = 2000;
/// How long the console outlasts its daemon, so that each page learns of the stop.
pub const CONSOLE_LAST_WAIT: Duration = Duration::from_secs(2);
/// How long a passkey's challenge can be answered.
pub const TOUCH_WAIT: Duration = Duration::from_secs(120);

// Files that the owner gives to a command.

/// For `sp secret import`.
pub const IMPORT_BYTES: usize = 4 * MIB;
/// For `sp apply`.
pub const BLUEPRINT_BYTES: usize = 32 * MIB;
/// A client's configuration, for `sp setup` and `sp doctor`.
pub const CLIENT_CONFIG_BYTES: usize = 64 * MIB;
/// One server's entry there, as JSON, if it is to be adopted. The vault keeps it.
pub const ADOPTED_ENTRY_BYTES: usize = 256 * KIB;

// Journals.

/// The target of a call, and other text from an agent, as a row keeps it.
pub const RECORDED_CHARS: usize = 512;
/// A call's detail, its rule and its reason, and a value in a change to an action.
pub const DETAIL_CHARS: usize = 256;
/// What is kept of a request's or a result's body. A body that a card can show is kept whole.
pub const EXCERPT_BYTES: usize = CARD_BYTES;
/// The part of a request or a result that its row holds, as JSON. A longer one also gets a recording.
pub const ROW_EXCERPT_BYTES: usize = 4 * KIB;
/// The lines in one revision's row that say what changed in actions; the rest are counted.
pub const RECORDED_FIELDS: usize = 400;
/// One line of the audit log. Part of its format: no reader accepts a longer one.
pub const ROW_BYTES: usize = 2 * MIB;
/// The size from which the log goes on in a new segment. A start or an unlock reads about this much.
pub const SEGMENT_BYTES: usize = 4 * MIB;
/// A checkpoint, or the log's head file.
pub const CHECKPOINT_BYTES: usize = 64 * KIB;
/// Entries that wait for the log's writer.
pub const LOG_QUEUE_BYTES: usize = 8 * MIB;
/// Entries that share one write.
pub const LOG_BATCH_BYTES: usize = 256 * KIB;
/// Once a log has grown by the minimum since its last signature, it preallocates up to the maximum.
pub const LOG_PREALLOCATED_BYTES: std::ops::RangeInclusive<u64> =
    16 * KIB as u64..=512 * KIB as u64;
/// How long a row that nobody waits for may stay unsynced.
pub const LOG_SYNC_DELAY: Duration = Duration::from_millis(50);
/// How often a log that has lost rows tries to record their number.
pub const LOG_RETRY: Duration = Duration::from_secs(1);
/// A refusal waits this long for its row to be durable, and is then given without that.
pub const REFUSAL_ROW_WAIT: Duration = Duration::from_millis(250);
/// Unclean stops and accepted breaks that `sp audit verify` lists; it counts all.
pub const REPORTED_INCIDENTS: usize = 100;
/// Journal rows held back to keep their order while an earlier call or session is unfinished.
pub const JOURNAL_WINDOW_ROWS: usize = 16_384;
/// How often `sp journal --follow` looks for new rows.
pub const JOURNAL_POLL: Duration = Duration::from_millis(100);
/// For one search or verification. Each holds up to four segments' entries.
pub const READING_THREADS: usize = 8;
/// The index of one chain. Segments that don't fit are read by every search.
pub const INDEX_BYTES: usize = 64 * MIB;

// Actions.

/// A target's reply, as sent and once decompressed.
pub const REPLY_BYTES: usize = 8 * MIB;
/// The part of a result that one answer carries.
pub const PAGE_BYTES: usize = 40_000;
/// How long a call may take once it is recorded, unless its action says otherwise.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// Members of one object or array in `query`, `headers` or `form`.
pub const ARGUMENT_MEMBERS: usize = 10_000;
/// The path and query of a request, once encoded.
pub const URL_BYTES: usize = 32 * KIB;
/// The headers that an agent gives, and the head of a reply.
pub const HEADER_BYTES: usize = 64 * KIB;
/// The number of headers that an agent gives, and of those in a reply.
pub const HEADERS: usize = 256;
/// A form, once encoded.
pub const FORM_BYTES: usize = 16 * MIB;
/// Layers of percent-encoding in a path.
pub const PATH_ENCODINGS: usize = 4;
/// A reply longer than this, or a compressed one, is a large reply.
pub const SMALL_REPLY_BYTES: usize = 64 * KIB;
/// Large replies being read at once: for each session, and beyond that for all of them together.
pub const OWN_LARGE_REPLIES: usize = 2;
pub const LARGE_REPLIES: usize = 6;
/// Layers of compression on a reply.
pub const REPLY_ENCODINGS: usize = 3;
/// Layers of percent, JSON and HTML escapes under which an echoed secret is found.
pub const ECHO_ESCAPES: usize = 2;
/// How long a connection to a target may idle and still be given a call. Common servers hang up
/// after 5 s, and a call that crosses the hang-up can't be sent again.
pub const CONNECTION_IDLE: Duration = Duration::from_secs(4);
/// Idle connections kept for one action.
pub const IDLE_CONNECTIONS: usize = 64;
/// How long one of a host's addresses is tried alone before the next is tried beside it.
pub const CONNECT_STAGGER: Duration = Duration::from_millis(250);
/// Addresses of one host that are tried.
pub const HOST_ADDRESSES: usize = 8;
/// Rules of one action, and likewise its base URLs, headers and auth parameters.
pub const ACTION_ITEMS: usize = 256;
/// One rule, base URL, header or description of an action.
pub const ACTION_TEXT_BYTES: usize = 4 * KIB;
/// The file given to `--ca`.
pub const CA_BYTES: usize = MIB;

// SSH.

pub const COMMAND_BYTES: usize = 64 * KIB;
/// Plain commands in one pipeline or list that rules judge one by one.
pub const LIST_COMMANDS: usize = 64;
/// What is kept of a command's output. The rest is read, counted and dropped.
pub const STDOUT_BYTES: usize = 8 * MIB;
pub const STDERR_BYTES: usize = MIB;
/// Jump hosts on the way to one server.
pub const SSH_HOPS: usize = 4;
/// Commands running at once: for each session, and beyond that for all of them together.
pub const OWN_SSH_COMMANDS: usize = 8;
pub const SSH_COMMANDS: usize = 24;
/// Connections of one action that log in at once, and that are kept idle.
pub const SSH_LOGINS: usize = 4;
pub const SSH_IDLE_CONNECTIONS: usize = 8;
pub const SSH_KEEPALIVE: Duration = Duration::from_secs(30);
/// How long an idle connection may take to open a channel before a new one is made.
pub const SSH_PROBE_WAIT: Duration = Duration::from_secs(3);
/// How long a call that has timed out may take to notify its target.
pub const CLOSE_WAIT: Duration = Duration::from_millis(250);
/// How long `sp action add ssh` waits for a host key.
pub const SSH_SCAN_WAIT: Duration = Duration::from_secs(10);
/// Output and input that one recording keeps, and the pieces whose times it keeps.
pub const RECORDING_BYTES: usize = MIB;
pub const RECORDED_INPUT_BYTES: usize = 64 * KIB;
pub const RECORDED_EVENTS: usize = 10_000;
/// The end of `stderr`, which a recording keeps besides, however much came before.
pub const RECORDED_ERROR_BYTES: usize = 64 * KIB;
/// What is searched before that end, so that an echo which the cut divides is still found.
pub const ERROR_CONTEXT_BYTES: usize = 4 * SECRET_BYTES;
/// All recordings together. The oldest go first.
pub const RECORDINGS_BYTES: u64 = 1024 * MIB as u64;

// Upstream MCP servers.

/// `ACTION__TOOL`. Clients add a prefix of their own and cut at about 60.
pub const TOOL_NAME_CHARS: usize = 40;
pub const MCP_ACTION_NAME_CHARS: usize = 24;
/// One server's tools, their definitions together, and one definition.
pub const TOOLS: usize = 512;
pub const TOOL_LIST_BYTES: usize = 2 * MIB;
pub const TOOL_BYTES: usize = 64 * KIB;
/// A definition's nesting. It allows for the levels that the vault and the manifest add around it.
pub const TOOL_DEPTH: usize = 64;
/// All tools that agents are shown.
pub const CATALOG_BYTES: usize = 8 * MIB;
/// How long the owner's command waits for a list, since a server may first have to be downloaded.
pub const TOOL_LIST_WAIT: Duration = Duration::from_secs(120);
/// One session's calls to one server, until their results are read. Further ones wait within their timeout.
pub const UPSTREAM_CALLS: usize = 32;
/// A local server's line that is skipped for being too long. One longer still ends the server.
pub const SKIPPED_LINE_BYTES: usize = 256 * MIB;
/// Large results of one local server that are being processed at once.
pub const LOCAL_LARGE_RESULTS: usize = 2;
/// Progress reports that are passed on for one call.
pub const PROGRESS_REPORTS: usize = 1000;
/// The most of a server's notification, id or error that is parsed.
pub const UPSTREAM_NOTE_BYTES: usize = 16 * KIB;
/// How much of a server's error, or of its last standard error, an agent gets.
pub const UPSTREAM_ERROR_CHARS: usize = 2000;
/// The end of a local server's standard error that is kept, to explain why it exited.
pub const STDERR_TAIL_BYTES: usize = 4 * KIB;
/// How long to wait for the rest of it once the server has exited.
pub const STDERR_TAIL_WAIT: Duration = Duration::from_millis(50);
/// Answers to a local server's own requests that wait for it to read. Further ones are dropped.
pub const UPSTREAM_ANSWERS: usize = 16;
/// How long a stream may take to end after its response, for its connection to be kept.
pub const STREAM_END_WAIT: Duration = Duration::from_millis(20);

// OAuth.

/// How long before its expiry a token is replaced, but at most a quarter of its life.
pub const TOKEN_MARGIN: Duration = Duration::from_secs(60);
pub const TOKEN_BYTES: usize = 16 * KIB;
/// A URL that is used to log in or to get a token, and the proxy's.
pub const ENDPOINT_BYTES: usize = 2 * KIB;
/// One answer of an authorization server.
pub const AUTHORIZATION_BYTES: usize = 256 * KIB;
/// How long one request to an authorization server may take, whatever the call's timeout.
pub const AUTHORIZATION_WAIT: Duration = Duration::from_secs(60);
/// Scopes that a server can add to a login.
pub const SCOPES: usize = 256;
/// The latest access and refresh tokens of one action, which are redacted.
pub const REMEMBERED_TOKENS: usize = 16;
/// How long a daemon that stops waits for a renewal that is under way.
pub const RENEWAL_WAIT: Duration = Duration::from_secs(2);
/// How long a login waits for the owner.
pub const LOGIN_WAIT: Duration = Duration::from_secs(600);
/// Connections that a login serves at once while it waits for the browser, and the timeout for each.
pub const CALLBACK_CONNECTIONS: usize = 8;
pub const CALLBACK_WAIT: Duration = Duration::from_secs(5);

// `sp run`.

/// What one stream may have under way between a front door and the daemon, each way.
pub const STREAM_WINDOW_BYTES: usize = 512 * KIB;
pub const STREAM_PIECE_BYTES: usize = 64 * KIB;
/// How long a request's body is gathered before the request is judged by what has come.
pub const BODY_START_WAIT: Duration = Duration::from_millis(250);
/// The same, for a body whose declared length fits on a card.
pub const SMALL_BODY_WAIT: Duration = Duration::from_secs(10);
/// How much of a git push is read ahead to learn its size, within that same time, and of how many at once.
pub const PUSH_READ_AHEAD_BYTES: usize = 16 * MIB;
pub const PUSHES_READ_AHEAD: usize = 4;
/// How long the rest of a refused request's body is read, so that its sender gets to see the reply.
pub const REFUSED_BODY_WAIT: Duration = Duration::from_secs(10);
/// Connections to one run's proxy.
pub const PROXY_CONNECTIONS: usize = 1024;
/// Beside those, other users' connections that have not given the run's password.
pub const PROXY_UNAUTHENTICATED: usize = 128;
/// Blocked hosts, and blocked ports, that `sp run` names when it ends.
pub const BLOCKED_LISTED: usize = 10;
/// Texts that sandboxes may check against the stored secrets, between an unlock and the lock.
pub const RECOGNIZED_TEXTS: usize = 100_000;
/// The longest that a stream lasts. Its action's timeout applies only until it starts.
pub const STREAM_LIFE: Duration = Duration::from_secs(7 * 86_400);

// The drill.

/// How long a gateway may take to refuse a call, or to answer after a restart.
pub const DRILL_REFUSAL_WAIT: Duration = Duration::from_secs(5);
/// How long a gateway may take to start and greet, or to carry out a call.
pub const DRILL_CALL_WAIT: Duration = Duration::from_secs(20);
/// How long one of a target's commands may run.
pub const DRILL_COMMAND_WAIT: Duration = Duration::from_secs(60);
/// How long a real agent may take over its prompt.
pub const DRILL_AGENT_WAIT: Duration = Duration::from_secs(300);
pub const DRILL_TARGET_BYTES: usize = 64 * KIB;
/// What a command prints.
pub const DRILL_OUTPUT_BYTES: usize = 64 * MIB;
/// One line from a gateway, and one request to the receiver.
pub const DRILL_MESSAGE_BYTES: usize = MIB;
/// One line or body as the evidence keeps it.
pub const DRILL_KEPT_CHARS: usize = 4096;
/// Events kept: lines that one agent receives, and requests that arrive with one id or with none.
pub const DRILL_KEPT_EVENTS: usize = 1000;
pub const DRILL_CONNECTIONS: usize = 256;

// The vault.

/// An action's name. With `__` and a tool's name it must stay within what MCP clients accept.
pub const ACTION_NAME_CHARS: usize = 32;
pub const SECRET_NAME_CHARS: usize = 128;
pub const SECRET_BYTES: usize = 64 * KIB;
pub const PASSPHRASE_BYTES: usize = 4 * KIB;
pub const VAULT_BYTES: usize = 32 * MIB;
/// The part of the vault file that is parsed before it is authenticated.
pub const VAULT_HEADER_BYTES: usize = 64 * KIB;
/// Ways to unlock one vault.
pub const KEY_SLOTS: usize = 16;
pub const PASSKEYS: usize = 16;
pub const TOKENS: usize = 4096;
pub const WORKLOADS: usize = 256;
pub const PEOPLE: usize = 512;
/// Of one person. A further one replaces the oldest.
pub const LOGINS: usize = 16;
pub const LONGEST_TOKEN: crate::time::Span = crate::time::Span::seconds(366 * 86_400);
pub const APPROVERS: u8 = 8;
/// Of all sessions under one token or workload.
pub const CARDS_PER_AGENT: usize = 128;
pub const PROFILES: usize = 256;
pub const TRUSTED_PROGRAMS: usize = 256;
/// The Argon2id cost that a key slot may ask for.
pub const ARGON2_MEMORY_KIB: std::ops::RangeInclusive<u32> = 64 * 1024..=1024 * 1024;
pub const ARGON2_PASSES: std::ops::RangeInclusive<u32> = 1..=16;
/// The changes of one revision that its row names; the rest are counted.
pub const RECORDED_CHANGES: usize = 100;

// Cookies.

/// Cookies that one session keeps for one action, and the header that sets one.
pub const COOKIES: usize = 180;
pub const COOKIE_BYTES: usize = 8 * KIB;
/// Earlier values that a placeholder still stands for, and that are still redacted.
pub const COOKIE_VALUES: usize = 64;
