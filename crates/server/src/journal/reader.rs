//! One auditor's read, on a thread of its own. Their right to it is looked up as it goes.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::Duration;

use sealpoint_audit::reading::{Asker, Files, Question, Said, Which};
use sealpoint_audit::{Checkpoint, LogError, interruptible};
use sealpoint_core::limits::{CLIENT_NAME_CHARS, JOURNAL_POLL};
use sealpoint_core::op::{Op, OpError};
use sealpoint_core::rate_limit::LimitState;
use sealpoint_core::secret::JournalKey;
use sealpoint_core::team::Member;
use sealpoint_core::text;
use sealpoint_daemon::Hosted;
use sealpoint_os::socket::hung_up;

use super::{Answer, QUESTION_BYTES, Wanted};

/// For the question to come, and for the reader to take the answer's end.
const READER_WAIT: Duration = Duration::from_secs(60);

/// How much of a stream's cursor the log gets.
const CURSOR_CHARS: usize = 1024;

pub struct Auditor {
    pub hosted: Hosted,
    pub member: Member,
    pub address: String,
    pub socket: UnixStream,
}

impl Auditor {
    pub fn serve(self) {
        let (this, watched) = {
            let this = Rc::new(self);
            (Rc::clone(&this), this)
        };
        let goes_on = move || watched.is_paused() == Ok(false);
        let ended = this.question().and_then(|it| interruptible(goes_on, || this.answer(&it)));
        let ended = ended.map_err(|why| match why == OpError::from(LogError::Interrupted) {
            true => this.is_paused().err().unwrap_or_else(OpError::locked),
            false => why,
        });
        // The line end closes any line that was broken off.
        let end = serde_json::to_string(&Answer::End(ended)).unwrap_or_default();
        let mut socket = &this.socket;
        let _ = socket.set_write_timeout(Some(READER_WAIT));
        if socket.write_all(format!("\n{end}\n").as_bytes()).is_ok() {
            // Closing first could reset the connection before a slow reader has all of it.
            let _ = socket.read(&mut [0]);
        }
    }

    /// Whether the vault is locked. Fails if the person could not read an open one's log either.
    pub fn is_locked_out(&self) -> Result<bool, OpError> {
        let engine = &self.hosted.engine;
        match engine.may(&self.member, &Op::ReadJournal) {
            Ok(()) => Ok(engine.epoch().is_none()),
            Err(OpError::SignedOut) => {
                Err(OpError::refused("your login has ended, so nothing further is read"))
            }
            Err(why) => Err(why),
        }
    }

    fn question(&self) -> Result<Wanted, OpError> {
        let read = || -> io::Result<Wanted> {
            self.socket.set_read_timeout(Some(READER_WAIT))?;
            self.socket.set_write_timeout(Some(JOURNAL_POLL))?;
            let mut line = Vec::new();
            BufReader::new((&self.socket).take(QUESTION_BYTES as u64))
                .read_until(b'\n', &mut line)?;
            Ok(serde_json::from_slice(&line)?)
        };
        read().map_err(|_| {
            OpError::invalid(
                "the server can't read the question; install the server's version of sp",
            )
        })
    }

    fn answer(&self, wanted: &Wanted) -> Result<(), OpError> {
        if self.is_paused()? {
            return Err(OpError::locked());
        }
        let home = self.hosted.home();
        let did = format!("{}, from {}", deed(wanted), self.address);
        self.hosted.engine.note_person(&self.member.name, did);
        match wanted {
            Wanted::Journal(question) => {
                let (chains, recordings) = (&|| home.journals(), home.recordings());
                let indexes = home.indexes();
                let files = Files { chains, recordings, indexes, archive: None, pid_file: None };
                question.answer(&files, self)
            }
            Wanted::Verify(expected) => {
                let report = Box::new(sealpoint_cluster::verify(home, expected, |_, _| {})?);
                let advises = report.fault.as_ref().is_some_and(|fault| fault.advises);
                self.tell(Said::Report { report, advises })
            }
            Wanted::Checkpoint => self.tell(Said::Checkpoint(Checkpoint::newest(&home.audit())?)),
        }
    }
}

impl Asker for Auditor {
    fn key(&self) -> Result<JournalKey, OpError> {
        self.hosted.engine.journal_key(&self.member)
    }

    fn is_paused(&self) -> Result<bool, OpError> {
        if hung_up(&self.socket) {
            return Err(OpError::refused("the reader has left"));
        }
        self.is_locked_out()
    }

    fn limits(&self) -> Result<Vec<LimitState>, OpError> {
        Ok(self.hosted.engine.limit_states())
    }

    /// Waits for a slow reader, but not past a lock, since the caller holds a key meanwhile.
    fn tell(&self, said: Said) -> Result<(), OpError> {
        let mut line = serde_json::to_vec(&Answer::Said(said)).map_err(OpError::refused)?;
        line.push(b'\n');
        let mut rest = line.as_slice();
        while !rest.is_empty() {
            let is_locked = self.is_paused()?;
            match (&self.socket).write(rest) {
                Ok(count) => rest = rest.get(count..).unwrap_or_default(),
                Err(why)
                    if !matches!(why.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
                {
                    return Err(OpError::refused(why));
                }
                Err(_) if is_locked => return Err(OpError::locked()),
                Err(_) => {}
            }
        }
        Ok(())
    }
}

/// For the log. It leaves out what was searched for, which may be a secret.
fn deed(wanted: &Wanted) -> String {
    match wanted {
        Wanted::Journal(Question::Rows { journal, follow, .. }) => {
            let journal = match journal {
                Which::Activity => "activity",
                Which::Sessions => "sessions",
                Which::Events => "events",
            };
            format!("{} the {journal} journal", if *follow { "follow" } else { "read" })
        }
        Wanted::Journal(Question::Call(id)) => {
            format!("read call {}", text::clip(id, CLIENT_NAME_CHARS))
        }
        Wanted::Journal(Question::Summary { .. }) => "read the summary".into(),
        Wanted::Journal(Question::Stream { after, .. }) => {
            let after = after.as_ref().map_or("row 0".to_owned(), ToString::to_string);
            format!("stream the journals after {}", text::clip(&after, CURSOR_CHARS))
        }
        Wanted::Verify(_) => "verify the log".into(),
        Wanted::Checkpoint => "read the checkpoint".into(),
    }
}
