//! Runs work on all cores, in a way that survives `fork` and stops on request.

use std::cell::Cell;
use std::sync::atomic::{AtomicPtr, Ordering};

use parking_lot::Mutex;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::{Error, ErrorKind, Result};

/// With this many items for each thread, no item needs to be split further.
const MIN_TASKS_PER_THREAD: usize = 8;

thread_local! {
    /// True while this thread runs a task of `run_work_queue`. Nested `map` calls then run sequentially.
    static IS_IN_WORK_QUEUE: Cell<bool> = const { Cell::new(false) };
}

/// The pool, and the id of its process. It has no lock, which a `fork` could leave held, and it is
/// never freed: a forked child inherits the pool without its threads.
static POOL: AtomicPtr<(u32, ThreadPool)> = AtomicPtr::new(std::ptr::null_mut());

fn get_pool() -> Result<&'static ThreadPool> {
    let process_id = std::process::id();
    loop {
        let current = POOL.load(Ordering::Acquire);
        // SAFETY: the pointer is null, or comes from a box that is never freed or changed.
        if let Some((owner_id, pool)) = unsafe { current.as_ref() }
            && *owner_id == process_id
        {
            return Ok(pool);
        }
        let pool = ThreadPoolBuilder::new()
            .thread_name(|number| format!("h5table-{number}"))
            .stack_size(8 << 20)
            .build()
            .map_err(|error| Error::new(ErrorKind::Io(std::io::ErrorKind::Other), error))?;
        let new = Box::into_raw(Box::new((process_id, pool)));
        if POOL.compare_exchange(current, new, Ordering::Release, Ordering::Relaxed).is_err() {
            // SAFETY: another thread published its pool first, so nothing else has this pointer.
            drop(unsafe { Box::from_raw(new) });
        }
    }
}

/// Runs `work` on the library's pool. Every use of rayon goes through here.
pub fn install<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    get_pool()?.install(work)
}

/// The number of worker threads: all cores, or `RAYON_NUM_THREADS`.
pub fn get_thread_count() -> usize {
    get_pool().map_or(1, |pool| pool.current_num_threads())
}

/// Applies `work` to each item in parallel, keeping their order and the earliest error.
pub fn map<I: Send, T: Send>(
    items: Vec<I>,
    work: impl Fn(I) -> Result<T> + Send + Sync,
) -> Result<Vec<T>> {
    if items.len() <= 1 || IS_IN_WORK_QUEUE.get() {
        return items.into_iter().map(work).collect();
    }
    let pool = get_pool()?;
    let has_enough_tasks = items.len() >= MIN_TASKS_PER_THREAD * pool.current_num_threads();
    let results = match pool.current_thread_index() {
        None if has_enough_tasks => run_work_queue(pool, items, work),
        _ => pool.install(|| items.into_par_iter().map(work).collect()),
    };
    results.into_iter().collect()
}

/// Works through `items` on this thread and all workers but one.
///
/// If this thread slept instead, the workers would often wake on one core, and stay there for some
/// milliseconds.
fn run_work_queue<I: Send, T: Send>(
    pool: &ThreadPool,
    items: Vec<I>,
    work: impl Fn(I) -> T + Sync,
) -> Vec<T> {
    let mut results: Vec<_> = items.iter().map(|_| None).collect();
    let queue = Mutex::new(items.into_iter().zip(&mut results));
    let drain = || {
        let was_in_work_queue = IS_IN_WORK_QUEUE.replace(true);
        for (item, result) in std::iter::from_fn(|| queue.lock().next()) {
            *result = Some(work(item));
        }
        IS_IN_WORK_QUEUE.set(was_in_work_queue);
    };
    pool.in_place_scope(|scope| {
        (1..pool.current_num_threads()).for_each(|_| scope.spawn(|_| drain()));
        drain();
    });
    results.into_iter().flatten().collect()
}

/// Like [`map`], but stays on this thread if the work `is_small`, since waking others takes longer.
pub fn map_unless<I: Send, T: Send>(
    is_small: bool,
    items: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> Result<T> + Send + Sync,
) -> Result<Vec<T>> {
    let items = items.into_iter();
    if is_small { items.map(work).collect() } else { map(items.collect(), work) }
}

/// Fails if the caller has interrupted the call. Long loops call this between rounds of parallel work.
pub fn check_interrupt() -> Result<()> {
    h5table_base::interrupt::check()
}

/// Like [`map`], but lazy: works on `per_thread` items for each thread at a time.
pub fn stream<I: Send, T: Send>(
    mut items: impl Iterator<Item = I> + Send,
    per_thread: usize,
    work: impl Fn(I) -> Result<T> + Send + Sync,
) -> impl Iterator<Item = Result<T>> + Send {
    let mut ready = Vec::new().into_iter();
    std::iter::from_fn(move || {
        if ready.len() == 0 {
            let batch = items.by_ref().take(per_thread * get_thread_count()).collect();
            match check_interrupt().and_then(|()| map(batch, &work)) {
                Ok(results) => ready = results.into_iter(),
                Err(error) => return Some(Err(error)),
            }
        }
        ready.next().map(Ok)
    })
}
