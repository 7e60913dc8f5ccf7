//! Filters must not panic on any input, and must round-trip whatever they encode.

#![no_main]

use h5table_codec::{ElementType, Filter, Pipeline, complete_params, id};

const FILTERS: &[(u16, &[u32])] = &[
    (id::DEFLATE, &[1]),
    (id::FLETCHER32, &[]),
    (id::SZIP, &[169, 8, 32, 64]),
    (id::SZIP, &[149, 10, 16, 35]),
    (id::LZO, &[]),
    (id::BZIP2, &[1]),
    (id::LZF, &[]),
    (id::LZ4, &[300]),
    (id::ZSTD, &[1]),
    (id::BITSHUFFLE, &[]),
    (id::BITSHUFFLE, &[16, 2]),
    (id::BITSHUFFLE, &[0, 3, 1]),
    (id::BLOSC, &[0, 0, 0, 0, 5, 2, 1]),
    (id::BLOSC2, &[0, 0, 0, 0, 5, 1, 1]),
];

libfuzzer_sys::fuzz_target!(|input: (u8, u8, u8, [(u16, u8); 3], &[u8])| {
    let (choice, size, repeats, mutations, data) = input;
    let (id, params) = FILTERS[usize::from(choice / 2) % FILTERS.len()];
    let element_type = ElementType::Bytes { bytes: [1, 2, 3, 8][usize::from(size % 4)] };
    let mut filter = Filter { id, optional: true, params: params.to_vec(), name: String::new() };
    filter.params = complete_params(&filter, element_type, &[0]);
    let filters = [Filter::shuffle(), filter];
    let pipeline =
        Pipeline::new(&filters[usize::from(choice % 2)..], element_type.bytes()).unwrap();

    let _ = pipeline.decode(data, 0, &mut [0; 4096]);
    if !pipeline.can_encode() {
        return;
    }
    let raw = data.repeat(usize::from(repeats % 4) + 1);
    let (mut stored, filter_mask) = pipeline.encode(&raw).unwrap();
    let mut out = vec![0; raw.len()];
    pipeline.decode(&stored, filter_mask, &mut out).unwrap();
    assert!(out == raw);
    if id == id::DEFLATE {
        libdeflater::Decompressor::new().zlib_decompress(&stored, &mut out).unwrap();
    }
    // Mutated valid data covers more of a decoder than random bytes do.
    for (offset, byte) in mutations {
        if let Some(offset) = usize::from(offset).checked_rem(stored.len()) {
            stored[offset] = byte;
            let _ = pipeline.decode(&stored, filter_mask, &mut out);
        }
    }
});
