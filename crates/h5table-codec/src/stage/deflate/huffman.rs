//! Length-limited Huffman codes.

/// The maximum code length in deflate, plus one.
const LENGTH_COUNT: usize = 16;

/// A bit-reversed code, in the order it is written.
#[derive(Clone, Copy, Default)]
pub struct HuffmanCode {
    pub bits: u16,
    pub len: u8,
}

/// Computes the code lengths of a complete Huffman code, at most `limit` bits each. Unused symbols
/// get length zero.
pub fn compute_lengths<const N: usize>(counts: &[u32; N], limit: u8) -> [u8; N] {
    let used = (0..N).filter(|&symbol| counts[symbol] > 0);
    let mut leaves: Vec<u64> = used.map(|s| u64::from(counts[s]) << 16 | s as u64).collect();
    // A complete code has two symbols at least.
    let unused = (0..N).filter(|&symbol| counts[symbol] == 0).map(|symbol| symbol as u64);
    leaves.extend(unused.take(2usize.saturating_sub(leaves.len())));
    leaves.sort_unstable();

    // Internal nodes are created in ascending order of weight, so the minimum is at the front of
    // either the leaf queue or the node queue.
    let internal_count = leaves.len() - 1;
    let (mut weights, mut parents) = ([u64::MAX; N], [0u16; N]);
    let (mut leaf, mut node) = (0, 0);
    for next in 0..internal_count {
        let mut total = 0;
        for _ in 0..2 {
            let leaf_weight = leaves.get(leaf).map_or(u64::MAX, |leaf| leaf >> 16);
            let takes_leaf = leaf_weight <= weights[node];
            total += leaf_weight.min(weights[node]);
            parents[node] = next as u16;
            leaf += usize::from(takes_leaf);
            node += usize::from(!takes_leaf);
        }
        weights[next] = total;
    }

    // From the root down, each internal node splits one leaf into two. A node that would exceed
    // `limit` splits the deepest leaf below the limit instead.
    let (mut depths, mut leaves_per_depth) = ([0u8; N], [0usize; LENGTH_COUNT]);
    leaves_per_depth[1] = 2;
    for node in (0..internal_count - 1).rev() {
        depths[node] = depths[usize::from(parents[node])] + 1;
        let mut depth = usize::from(depths[node].min(limit - 1));
        while leaves_per_depth[depth] == 0 {
            depth -= 1;
        }
        leaves_per_depth[depth] -= 1;
        leaves_per_depth[depth + 1] += 2;
    }

    let mut lengths = [0; N];
    let descending_lengths = (1..LENGTH_COUNT)
        .rev()
        .flat_map(|len| std::iter::repeat_n(len as u8, leaves_per_depth[len]));
    descending_lengths.zip(leaves).for_each(|(len, leaf)| lengths[usize::from(leaf as u16)] = len);
    lengths
}

/// Builds the canonical Huffman code for `lengths`.
pub fn build_codes<const N: usize>(lengths: &[u8; N]) -> [HuffmanCode; N] {
    let mut next = [0u32; LENGTH_COUNT + 1];
    lengths.iter().filter(|&&len| len > 0).for_each(|&len| next[usize::from(len) + 1] += 1);
    for len in 1..LENGTH_COUNT {
        next[len] = (next[len - 1] + next[len]) << 1;
    }
    lengths.map(|len| {
        if len == 0 {
            return HuffmanCode::default();
        }
        let code = next[usize::from(len)];
        next[usize::from(len)] += 1;
        HuffmanCode { bits: (code as u16).reverse_bits() >> (16 - len), len }
    })
}
