//! One agent in the storm. It makes the moves that it is dealt, and notes when it wrote each call.

use std::io::{PipeReader, PipeWriter};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, mpsc};

use sealpoint_testkit::{Agent, Home, mcp, until};

use super::Weather;
use super::dice::Dice;

#[derive(Clone, Copy)]
pub enum Move {
    /// All calls at once, then their answers.
    Burst,
    /// One call at a time, for about as long as an unlock takes.
    Patter,
    /// The shim sleeps on the calls until the next unlock has returned.
    Frozen,
    /// Likewise, with more ahead of them than one read takes.
    FrozenFarBack,
    /// The last line is finished only after the next unlock.
    HalfWritten,
    /// The shim dies with the calls under way, and the agent starts anew.
    Killed,
    /// The shim dies before it reads them, and after the next unlock another takes over its pipe.
    Succeeded,
}

pub struct Call {
    pub path: String,
    /// The weather's phase before and after the write of its first byte.
    pub written: (usize, usize),
    /// What its answer said: `yes`, `no` or `unknown`. `None` if its shim was killed first.
    pub executed: Option<String>,
}

impl Call {
    pub fn hear(&mut self, agent: &mut Agent) {
        let answer = agent.answer(self.path.as_str());
        let executed = answer.structured()["error"]["executed"].as_str().unwrap_or_else(|| {
            answer.ok();
            "yes"
        });
        self.executed = Some(executed.to_owned());
    }
}

pub struct Caller<'a> {
    number: usize,
    home: &'a Home,
    weather: &'a Weather,
    dice: Dice,
    pipe: (PipeReader, PipeWriter),
    agent: Agent,
    calls: Vec<Call>,
    /// The calls before this one are answered, or never will be.
    heard: usize,
}

fn start(home: &Home, (read, write): &(PipeReader, PipeWriter)) -> Agent {
    rustix::pipe::fcntl_setpipe_size(write, 256 * 1024).unwrap();
    let (read, write) = (read.try_clone().unwrap(), write.try_clone().unwrap());
    Agent::on_input(home.sp(&["mcp"]), read, Some(write.into())).initialized()
}

impl<'a> Caller<'a> {
    pub fn new(number: usize, home: &'a Home, weather: &'a Weather, dice: Dice) -> Self {
        let pipe = std::io::pipe().unwrap();
        let agent = start(home, &pipe);
        Self { number, home, weather, dice, pipe, agent, calls: Vec::new(), heard: 0 }
    }

    pub fn play(mut self, dealt: &Mutex<mpsc::Receiver<(Move, usize)>>) -> Vec<Call> {
        let next = || dealt.lock().unwrap().recv();
        while let Ok((what, calls)) = next() {
            self.make(what, calls);
        }
        self.calls
    }

    fn make(&mut self, what: Move, calls: usize) {
        match what {
            Move::Burst => {
                self.write(calls);
                self.hear();
                self.settled();
            }
            Move::Patter => {
                for _ in 0..calls {
                    self.dice.pause(100);
                    self.write(1);
                    self.hear();
                }
                self.settled();
            }
            Move::Frozen | Move::FrozenFarBack => {
                self.agent.shim().freeze();
                if matches!(what, Move::FrozenFarBack) {
                    self.agent.write(" ".repeat(140 * 1024) + "\n");
                }
                self.write(calls);
                self.await_unlock();
                self.agent.shim().thaw();
                self.hear();
            }
            Move::HalfWritten => {
                self.write(calls - 1);
                let cut = 1 + self.dice.below(100);
                let rest = self.begin(cut);
                self.await_unlock();
                self.agent.write(rest);
                self.hear();
            }
            Move::Killed => {
                self.write(calls);
                self.dice.pause(5);
                self.agent.shim().kill();
                self.pipe = std::io::pipe().unwrap();
                (self.agent, self.heard) = (start(self.home, &self.pipe), self.calls.len());
                self.settled();
            }
            Move::Succeeded => {
                self.agent.shim().kill();
                self.write(calls);
                self.await_unlock();
                self.agent = start(self.home, &self.pipe);
                self.hear();
            }
        }
    }

    fn write(&mut self, calls: usize) {
        for _ in 0..calls {
            self.begin(usize::MAX);
        }
    }

    /// Writes up to `bytes` of a new call, and returns the rest.
    fn begin(&mut self, bytes: usize) -> Vec<u8> {
        let path = format!("/{}/{}", self.number, self.calls.len());
        let mut line = mcp::line(&mcp::post(path.as_str(), &path));
        let rest = line.split_off(bytes.min(line.len()));
        let before = self.weather.phase.load(SeqCst);
        self.agent.write(line);
        let written = (before, self.weather.phase.load(SeqCst));
        self.calls.push(Call { path, written, executed: None });
        rest
    }

    fn hear(&mut self) {
        self.calls[self.heard..].iter_mut().for_each(|call| call.hear(&mut self.agent));
        self.heard = self.calls.len();
    }

    fn settled(&self) {
        self.weather.settled.fetch_add(1, SeqCst);
    }

    /// The owner begins no unlock before this move has settled, so none can be missed.
    fn await_unlock(&self) {
        let seen = self.weather.unlocks.load(SeqCst);
        self.settled();
        until("the next unlock", || {
            let unlocks = self.weather.unlocks.load(SeqCst);
            unlocks > seen || unlocks == usize::MAX
        });
    }
}
