//! Runs a dataset's filters over one chunk.

use std::{cell::RefCell, fmt, mem};

use crate::stage::{self, InputLayout, Stage, fletcher32};
use crate::{Error, Filter, Result, id};

/// HDF5 has one bit for each filter in a chunk's mask.
const MAX_FILTERS: usize = 32;
/// Each thread retains scratch buffers up to this size between chunks.
const MAX_RETAINED_SCRATCH_BYTES: usize = 16 << 20;

thread_local! {
    static SCRATCH: RefCell<[Vec<u8>; 2]> = RefCell::default();
}

fn with_scratch_buffers<T>(operation: impl FnOnce(&mut Vec<u8>, &mut Vec<u8>) -> T) -> T {
    SCRATCH.with_borrow_mut(|[first, second]| {
        let result = operation(first, second);
        for buffer in [first, second] {
            if buffer.capacity() > MAX_RETAINED_SCRATCH_BYTES {
                *buffer = Vec::new();
            }
        }
        result
    })
}

struct PipelineStep {
    id: u16,
    optional: bool,
    stage: Box<dyn Stage>,
}

/// A dataset's instantiated filters. Can be shared between threads.
pub struct Pipeline {
    steps: Vec<PipelineStep>,
}

impl Pipeline {
    /// Instantiates `filters`, given in encoding order. An unknown id returns
    /// [`Error::Unsupported`].
    pub fn new(filters: &[Filter], element_bytes: usize) -> Result<Self> {
        if filters.len() > MAX_FILTERS {
            return Err(Error::Invalid(format!(
                "a dataset has at most {MAX_FILTERS} filters, got {}",
                filters.len()
            )));
        }
        let mut layout = InputLayout { element_bytes, shuffled: false };
        let create_step = |filter: &Filter| {
            let stage = stage::create_stage(filter, layout)?;
            layout.shuffled = filter.id == id::SHUFFLE;
            Ok(PipelineStep { id: filter.id, optional: filter.optional, stage })
        };
        Ok(Self { steps: filters.iter().map(create_step).collect::<Result<_>>()? })
    }

    /// Decodes `stored` into `out`, which is exactly one chunk long, and verifies checksums. Bit
    /// `i` of `filter_mask` is set if filter `i` was skipped.
    pub fn decode(&self, stored: &[u8], filter_mask: u32, out: &mut [u8]) -> Result<()> {
        let applied = self.steps.iter().enumerate().filter(|(i, _)| filter_mask >> i & 1 == 0);
        let mut steps = applied.map(|(_, step)| step).rev().peekable();
        let mut stored = stored;
        while steps.next_if(|step| step.id == id::FLETCHER32).is_some() {
            stored = fletcher32::verify(stored)?;
        }
        // An upper bound on the size of intermediate results, which can exceed the chunk size.
        let limit = out.len() + out.len() / 4 + 4096;
        let decoded_len = with_scratch_buffers(|current, next| {
            let mut current_len = None;
            while let Some(step) = steps.next() {
                let input = current_len.map_or(stored, |len| &current[..len]);
                if steps.peek().is_none() {
                    return step.stage.decode(input, out);
                }
                if next.len() < limit {
                    next.resize(limit, 0);
                }
                current_len = Some(step.stage.decode(input, &mut next[..limit])?);
                mem::swap(current, next);
            }
            stage::copy_uncompressed(stored, out)
        })?;
        if decoded_len == out.len() {
            Ok(())
        } else {
            Err(Error::SizeMismatch { expected: out.len(), actual: decoded_len })
        }
    }

    /// Encodes one chunk. Also returns the mask of the optional filters that were skipped.
    pub fn encode(&self, raw: &[u8]) -> Result<(Vec<u8>, u32)> {
        with_scratch_buffers(|current, next| {
            let (mut filter_mask, mut has_output) = (0, false);
            for (i, step) in self.steps.iter().enumerate() {
                next.clear();
                if step.stage.encode(if has_output { current } else { raw }, next)? {
                    mem::swap(current, next);
                    has_output = true;
                } else if step.optional {
                    filter_mask |= 1 << i;
                } else {
                    let id = step.id;
                    return Err(Error::Invalid(format!(
                        "mandatory filter {id} cannot encode this chunk"
                    )));
                }
            }
            Ok((if has_output { current.clone() } else { raw.to_vec() }, filter_mask))
        })
    }

    /// False if some filter is implemented for decoding only.
    pub fn can_encode(&self) -> bool {
        self.steps.iter().all(|step| step.stage.can_encode())
    }

    /// Whether the last four bytes of a chunk that skipped no filter are deflate's Adler-32.
    pub fn ends_with_deflate(&self) -> bool {
        self.steps.last().is_some_and(|step| step.id == id::DEFLATE)
    }

    /// Whether a chunk that skipped no filter is valid input for [`crate::packed::Chunk::parse`].
    pub fn is_packed(&self) -> bool {
        matches!(&self.steps[..], [step] if step.id == id::PACKED)
    }
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.steps.iter().map(|step| step.id)).finish()
    }
}
