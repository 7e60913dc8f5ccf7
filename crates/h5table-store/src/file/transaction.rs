//! Transactions, which are values: writes go through one, and its commit consumes it.
//!
//! A nested transaction is to its parent what the outermost is to the file. There is one at a time,
//! the parent's readers see the state before it, and dropping it undoes its changes alone.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::locks::Deadline;
use super::reader::{Isolation, ReadMode};
use super::writer::{IdleWriter, Writer};
use super::{Backend, File, Reader, Shared};
use crate::bail;
use crate::disk::{FileSystem, Image, Savepoint};
use crate::hdf5::{Access, Hdf5};
use crate::process::{self, ForkGeneration};
use crate::{Container, Error, ErrorKind, Result};

/// The writers of one process that share a file handle.
#[derive(Default)]
pub struct WriterQueue {
    is_occupied: bool,
    /// The ticket of the writer that is next, so that the last one cannot overtake it.
    next_ticket: Option<u64>,
    pub idle: Option<IdleWriter>,
}

impl WriterQueue {
    fn try_acquire(&mut self, ticket: u64) -> bool {
        let is_granted = *self.next_ticket.get_or_insert(ticket) == ticket && !self.is_occupied;
        if is_granted {
            (self.is_occupied, self.next_ticket) = (true, None);
        }
        is_granted
    }
}

/// The right to write, which passes to the next in the queue on drop.
struct WriterPermit(Arc<Shared>, ForkGeneration);

impl Drop for WriterPermit {
    fn drop(&mut self) {
        if !self.1.is_inherited() {
            self.0.with_state(|state| state.writing.is_occupied = false);
        }
    }
}

/// The state shared by the handles that have joined a transaction.
pub struct Scope {
    shared: Arc<Shared>,
    container: Arc<Hdf5>,
    /// The version of the container while it equals the last commit.
    committed_version: Option<u64>,
    parent: Option<Arc<Scope>>,
    fork_generation: ForkGeneration,
    state: Mutex<ScopeState>,
}

#[derive(Clone)]
enum ScopeState {
    Open,
    /// A nested transaction is open, which began at this savepoint.
    Suspended(Arc<Savepoint>),
    Ended,
}

impl Scope {
    pub fn is_open(&self) -> bool {
        !self.fork_generation.is_inherited()
            && !matches!(*self.state.lock(), ScopeState::Ended)
            && self.parent.as_ref().is_none_or(|parent| parent.is_open())
    }

    fn check_open(&self) -> Result<()> {
        if self.fork_generation.is_inherited() {
            bail!(Changed, "a transaction from before a fork cannot be used in the child");
        }
        if !self.is_open() {
            bail!(Changed, "the transaction has ended");
        }
        Ok(())
    }

    pub fn read(&self, mode: ReadMode) -> Result<Reader> {
        self.check_open()?;
        let state = self.state.lock();
        let savepoint = match &*state {
            ScopeState::Suspended(savepoint) => savepoint.clone(),
            _ if mode == ReadMode::Query => {
                return Ok(Reader::new(self.container.clone(), Isolation::Unprotected));
            }
            _ if self.committed_version == Some(self.container.version()) => {
                return self.shared.read(ReadMode::Snapshot);
            }
            _ => self.container.create_savepoint()?,
        };
        drop(state);
        let file_system = match self.container.is_in_shared_memory {
            true => FileSystem::Memory,
            false => FileSystem::Local,
        };
        let image = Image::for_savepoint(savepoint)?;
        let container = self.shared.open_container(image, Access::Read, file_system)?;
        Ok(Reader::new(container, Isolation::Immutable))
    }

    pub fn begin_nested(self: &Arc<Self>, timeout: Duration) -> Result<Transaction> {
        let holder = "another write of the same transaction";
        let savepoint = Deadline::new(timeout).wait_for(holder, || {
            self.check_open()?;
            let mut state = self.state.lock();
            if !matches!(*state, ScopeState::Open) {
                return Ok(None);
            }
            let savepoint = self.container.create_savepoint()?;
            *state = ScopeState::Suspended(savepoint.clone());
            Ok(Some(savepoint))
        })?;
        let scope = Self {
            shared: self.shared.clone(),
            container: self.container.clone(),
            parent: Some(self.clone()),
            state: Mutex::new(ScopeState::Open),
            ..**self
        };
        let role = Role::Nested { savepoint, version_at_start: self.container.version() };
        Ok(Transaction::new(scope, role))
    }
}

/// Changes that take effect together, or not at all. Dropping it without a commit rolls them back.
#[must_use = "dropping a transaction rolls it back"]
pub struct Transaction {
    container: Arc<dyn Container>,
    /// Absent for a caller's container, which cannot roll back.
    scope: Option<(Arc<Scope>, Role)>,
}

enum Role {
    // The writer releases the file before the permit passes on.
    Outermost(Box<Writer>, WriterPermit),
    Nested { savepoint: Arc<Savepoint>, version_at_start: u64 },
}

impl Transaction {
    fn new(scope: Scope, role: Role) -> Self {
        Self { container: scope.container.clone(), scope: Some((Arc::new(scope), role)) }
    }

    pub(super) fn for_borrowed(container: Arc<dyn Container>) -> Self {
        Self { container, scope: None }
    }

    /// The file's objects, with this transaction's changes.
    pub fn container(&self) -> &Arc<dyn Container> {
        &self.container
    }

    /// A handle like `file` that reads and writes through this transaction, if it is of the same file.
    pub fn join(&self, file: &File) -> Option<File> {
        let Some((scope, _)) = &self.scope else {
            let is_same = File::from_container(self.container.clone()).is_same_file(file);
            return is_same.then(|| file.clone());
        };
        let Backend::Owned(shared, _) = &file.0 else { return None };
        let is_same = Arc::ptr_eq(shared, &scope.shared)
            || shared.location.is_same_local_file(&scope.shared.location);
        is_same.then(|| File(Backend::Owned(shared.clone(), Some(scope.clone()))))
    }

    /// Makes the changes visible and durable. A nested transaction leaves that to the outermost.
    pub fn commit(mut self) -> Result<()> {
        let committed =
            if self.scope.is_some() { self.end(true) } else { self.container.barrier() };
        committed.map_err(|error| error.in_file(self.container.name()))
    }

    fn end(&mut self, should_commit: bool) -> Result<()> {
        let Some((scope, role)) = self.scope.take() else { return Ok(()) };
        scope.check_open()?;
        let old_state = std::mem::replace(&mut *scope.state.lock(), ScopeState::Ended);
        let is_suspended = !matches!(old_state, ScopeState::Open);
        let should_commit = should_commit && !is_suspended;
        match role {
            Role::Outermost(writer, _permit) if should_commit => writer.commit(&scope.shared)?,
            Role::Outermost(..) => {}
            Role::Nested { savepoint, version_at_start } => {
                if !should_commit && scope.container.version() != version_at_start {
                    scope.container.restore_savepoint(&savepoint);
                }
                if let Some(parent) = &scope.parent
                    && let state @ ScopeState::Suspended(_) = &mut *parent.state.lock()
                {
                    *state = ScopeState::Open;
                }
            }
        }
        match is_suspended {
            true => Err(Error::new(
                ErrorKind::Busy,
                "a nested transaction is still open, so both were rolled back",
            )),
            false => Ok(()),
        }
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        let _ = self.end(false);
    }
}

impl Shared {
    fn acquire_writer_permit(self: &Arc<Self>) -> Result<(WriterPermit, Writer)> {
        let (deadline, ticket) = (Deadline::new(self.options.timeout), process::generate_id());
        let try_acquire = || Ok(self.with_state(|state| state.writing.try_acquire(ticket)));
        deadline.wait_until("another writer", try_acquire).inspect_err(|_| {
            self.with_state(|state| state.writing.next_ticket.take_if(|next| *next == ticket));
        })?;
        Ok((WriterPermit(self.clone(), ForkGeneration::now()), Writer::begin(self, deadline)?))
    }

    pub(super) fn begin_transaction(self: &Arc<Self>) -> Result<Transaction> {
        let (permit, writer) = self.acquire_writer_permit()?;
        let scope = Scope {
            shared: self.clone(),
            container: writer.container.clone(),
            committed_version: writer.get_committed_version(),
            parent: None,
            fork_generation: permit.1,
            state: Mutex::new(ScopeState::Open),
        };
        Ok(Transaction::new(scope, Role::Outermost(Box::new(writer), permit)))
    }

    pub(super) fn rebuild(
        self: &Arc<Self>,
        fill: impl FnOnce(&Arc<dyn Container>, &Arc<dyn Container>) -> Result<()>,
    ) -> Result<()> {
        let (_permit, writer) = self.acquire_writer_permit()?;
        writer.rebuild(self, fill)
    }
}
