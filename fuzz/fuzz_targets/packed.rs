//! Crafted packed chunks must not panic, and all elements must round-trip through the encoder.

#![no_main]

use h5table_codec::packed::{Chunk, ValueRange};
use h5table_codec::{ElementType, Filter, Pipeline};

/// Runs every query on `chunk`, and returns its decoded elements.
fn run_queries(chunk: &Chunk, word: u64) -> Vec<u8> {
    let (len, bytes) = (chunk.len(), chunk.element_type().bytes());
    let (mut elements, mut buffer) = (vec![0; len * bytes], vec![0; len * bytes]);
    chunk.decode(0..len, &mut elements).unwrap();
    chunk.decode(len / 3..len - len / 5, &mut buffer).unwrap();
    for word in [word, word & word >> 7 & word >> 19] {
        let mut mask = vec![word; len.div_ceil(64)];
        chunk.select(&mask, &mut buffer).unwrap();
        let _ = chunk.sum(&mask);
        let (integer, float) = (i128::from(word as i16), f64::from_bits(word));
        for range in [
            ValueRange::Int(integer, integer + 99),
            ValueRange::Float(-1.5, float),
            ValueRange::Nan,
        ] {
            let _ = (chunk.mark_matches(range, None, &mut mask), chunk.may_contain(range));
        }
    }
    elements
}

libfuzzer_sys::fuzz_target!(|input: (u8, u16, u64, bool, &[u8])| {
    let (type_code, len, word, is_crafted, data) = input;
    let bytes = 1 << (type_code / 4 % 4);
    if is_crafted {
        // Use a valid header and checksum, so that the fuzzer reaches the body parser.
        let mut stored = vec![1, type_code % 4];
        stored.extend([bytes as u32, u32::from(len % 2100)].map(u32::to_le_bytes).as_flattened());
        stored.extend(data);
        stored.extend(crc32fast::hash(&stored).to_le_bytes());
        if let Ok(chunk) = Chunk::parse(&stored) {
            run_queries(&chunk, word);
        }
        return;
    }
    let element_type = match type_code % 4 {
        2 => ElementType::Float { bytes },
        3 => ElementType::Bytes { bytes: bytes + 1 },
        sign => ElementType::Int { bytes, signed: sign == 1 },
    };
    let raw =
        data[..data.len() - data.len() % element_type.bytes()].repeat(usize::from(len % 4) + 1);
    let filter = Filter::packed(element_type, raw.get(..element_type.bytes()));
    let (stored, _) = Pipeline::new(&[filter], element_type.bytes()).unwrap().encode(&raw).unwrap();
    assert!(run_queries(&Chunk::parse(&stored).unwrap(), word) == raw);
});
