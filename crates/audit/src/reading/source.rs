//! Where a journal's rows come from, the home's chains or an archive, and whether they can be trusted.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use sealpoint_core::limits::JOURNAL_POLL;
use sealpoint_core::op::OpError;
use sealpoint_core::secret::JournalKey;
use sealpoint_os::lock::PidFile;

use super::{Asker, Read, Said, Stage};
use crate::journal::{self, Chain, Chains, Journal, Merged, Placed, Prefilter};
use crate::keys::SegmentKey;
use crate::segment::Segment;
use crate::verify::verify_with_ends;
use crate::{Expected, Fault, Hash, Item, LogError, Reader};

pub struct Files<'a> {
    /// Lists the home's chains as they are now.
    pub chains: &'a dyn Fn() -> Result<Chains, LogError>,
    pub recordings: PathBuf,
    /// The folder for the chains' indexes.
    pub indexes: PathBuf,
    /// Is read in place of them.
    pub archive: Option<PathBuf>,
    /// `None` within the daemon.
    pub pid_file: Option<PathBuf>,
}

pub(super) struct Source<'a> {
    pub files: &'a Files<'a>,
    pub asker: &'a dyn Asker,
    /// The home's.
    pub home: Chains,
    /// Those that are read.
    pub chains: Vec<Chain>,
    /// For an archive: the home's chain that it came from.
    origin: Option<Chain>,
    /// For an archive: the ends of its last calls and sessions, which are in that chain.
    sequel: Vec<Item>,
    /// `None` also for an archive that the home's own chain doesn't continue.
    pid_file: Option<&'a Path>,
    /// Those of all cursors, so that a pause drops every key.
    pub readers: RefCell<Vec<Option<Reader>>>,
}

impl<'a> Source<'a> {
    pub fn new(files: &'a Files<'a>, asker: &'a dyn Asker) -> Read<Self> {
        let (home, pid_file) = ((files.chains)()?, files.pid_file.as_deref());
        let (chains, sequel, readers) = (home.all.clone(), Vec::new(), RefCell::default());
        let mut source =
            Self { files, asker, home, chains, origin: None, sequel, pid_file, readers };
        let Some(dir) = files.archive.as_deref() else {
            source.home.warnings().into_iter().try_for_each(|it| asker.tell(Said::Warning(it)))?;
            return Ok(source);
        };
        let origin = source.home.continuing(dir)?.cloned().unwrap_or_else(|| Chain::plain(dir));
        let sequel = journal::sequel(dir, &origin.dir, &source.key(&origin)?)?;
        if sequel.is_some() {
            source.warn_unless_verified(&origin, None)?;
        }
        source.pid_file = pid_file.filter(|_| sequel.is_some() && origin.is_own);
        let has_ended = origin.has_ended && sequel.is_some();
        source.chains =
            vec![Chain { dir: dir.to_owned(), is_own: true, has_ended, ..origin.clone() }];
        (source.origin, source.sequel) = (Some(origin), sequel.unwrap_or_default());
        Ok(source)
    }

    /// An archive may end before the change of keys that the chain it came from knows of.
    fn vault_key(&self) -> Read<JournalKey> {
        let key = self.asker.key()?;
        match &self.origin {
            Some(origin) => Ok(origin.key(&key)?),
            None => Ok(key),
        }
    }

    pub fn key(&self, chain: &Chain) -> Read<JournalKey> {
        Ok(chain.key(&self.vault_key()?)?)
    }

    /// An archive has none, since nothing tells when it is gone.
    pub fn index_of(&self, chain: &Chain) -> Option<PathBuf> {
        self.files.archive.is_none().then(|| self.files.indexes.join(chain.id()))
    }

    pub fn is_stopped(&self) -> bool {
        self.pid_file.is_some_and(|file| PidFile::holder(file).is_none())
    }

    /// What follows the last row of `chain`.
    pub fn later(&self, chain: &Chain, stopped: bool) -> Vec<Item> {
        self.sequel.iter().cloned().chain(chain.later(stopped)).collect()
    }

    /// Tells of a cluster's replicas, and that rows follow.
    pub fn begin(&self) -> Read {
        if self.chains.iter().any(|chain| chain.is_shared) {
            let names = self.chains.iter().filter_map(Chain::name).map(str::to_owned);
            self.asker.tell(Said::Replicas(names.collect()))?;
        }
        self.asker.tell(Said::Begin)
    }

    /// Returns once the asker may be told a row. Only a follower waits for that.
    pub fn await_leave(&self, follows: bool) -> Read {
        while self.asker.is_paused()? {
            if !follows {
                return Err(OpError::locked());
            }
            self.readers.borrow_mut().fill_with(|| None);
            std::thread::sleep(JOURNAL_POLL);
        }
        Ok(())
    }

    /// Waits for more rows. Gives all chains if they are no longer those `known`, and else none.
    pub fn poll(&self, known: &mut Chains) -> Read<Vec<Chain>> {
        std::thread::sleep(JOURNAL_POLL);
        self.await_leave(true)?;
        let changed = |known: &Chains| match known.have_changed()? {
            true => (self.files.chains)().map(Some),
            false => Ok(None),
        };
        match changed(known) {
            Ok(Some(now)) => *known = now,
            Ok(None) | Err(LogError::Interrupted) => return Ok(Vec::new()),
            Err(why) => return Err(why.into()),
        }
        Ok(known.all.clone())
    }

    /// Newest first, with the number of unreadable rows. Verifies only as much as the page took.
    pub fn newest<'f, J: Journal>(
        &self,
        count: usize,
        filter: impl Fn(&Chain) -> Prefilter<'f>,
        wanted: impl Fn(&Chain, &J::Row) -> bool,
    ) -> Read<(Vec<Placed<'_, J::Row>>, u64)> {
        let key = self.vault_key()?;
        let mut stopped = self.is_stopped();
        loop {
            let mut rows = Merged::<J>::new(&self.chains, &key, |it| self.later(it, stopped))?;
            let progress = |done, total| self.asker.progress(Stage::Searching, done, total);
            let page = rows.search(count, &filter, &wanted, progress)?;
            // A daemon that starts meanwhile has not crashed.
            if !stopped || self.is_stopped() {
                self.warn_unless_all_verified(&rows.reach())?;
                return Ok((page, rows.unreadable()));
            }
            stopped = false;
        }
    }

    /// `reach` has the first row that matters in each chain.
    pub fn warn_unless_all_verified(&self, reach: &[Option<u64>]) -> Read {
        let mut chains = self.chains.iter().zip(reach);
        chains.try_for_each(|(chain, from)| self.warn_unless_verified(chain, *from))
    }

    /// Anyone can encrypt to a public key, so a row that decrypts may still be forged.
    pub fn warn_unless_verified(&self, chain: &Chain, from: Option<u64>) -> Read {
        self.verify(chain, from, |_, _| {}).map(drop)
    }

    /// Returns whether the chain verifies, and warns if not. `visit` is as for [`verify_with_ends`].
    pub fn verify(
        &self,
        chain: &Chain,
        from: Option<u64>,
        visit: impl FnMut(Segment, Hash),
    ) -> Read<bool> {
        let progress = |done, total| self.asker.progress(Stage::Verifying, done, total);
        let expected = Expected { from, ..Expected::default() };
        let report = verify_with_ends(&chain.dir, &expected, progress, visit)?;
        let key = self.key(chain)?;
        // An archive may end under a retired key, but not after that key was replaced.
        let own = report.key.is_some_and(|signer| SegmentKey::served(&key, signer, report.rows));
        drop(key);
        let foreign =
            (!own).then(|| Fault::general("its key is another vault's, or has been replaced"));
        let Some(fault) = report.fault.or(foreign) else { return Ok(true) };
        self.asker.tell(Said::Warning(format!(
            "{} fails verification, so rows may be missing or false: {fault}; see `sp audit verify \
             {}`",
            chain.title(),
            chain.dir.display()
        )))?;
        Ok(false)
    }
}

pub(super) fn warn_of_unreadable(asker: &dyn Asker, rows: u64) -> Read {
    let left_out = match rows {
        0 => return Ok(()),
        1 => "1 row is left out: it is".to_owned(),
        _ => format!("{rows} rows are left out: they are"),
    };
    asker.tell(Said::Warning(format!(
        "{left_out} damaged, or from another vault or a newer Sealpoint"
    )))
}
