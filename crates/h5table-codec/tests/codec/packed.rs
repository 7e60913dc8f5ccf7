use h5table_codec::packed::{Chunk, MAX_ELEMENTS, Sum, ValueRange};
use h5table_codec::{ElementType, Filter, Pipeline};

use crate::data::{Column, Random, generate_column};

fn encode(element_type: ElementType, fill: Option<&[u8]>, raw: &[u8]) -> Vec<u8> {
    Pipeline::new(&[Filter::packed(element_type, fill)], element_type.bytes())
        .unwrap()
        .encode(raw)
        .unwrap()
        .0
}

/// Runs `check` on seeded random columns. `H5TABLE_CASES` overrides the number of cases.
fn for_each_column(check: impl Fn(&Column, &[u8], &mut Random, u64)) {
    let cases = std::env::var("H5TABLE_CASES").map_or(1500, |cases| cases.parse().unwrap());
    for seed in 0..cases {
        let mut random = Random(seed);
        let column = generate_column(&mut random);
        check(
            &column,
            &encode(column.element_type, Some(&column.fill), &column.raw),
            &mut random,
            seed,
        );
    }
}

fn generate_mask(len: usize, random: &mut Random) -> Vec<u64> {
    let density = random.choose(&[0.0, 0.002, 0.05, 0.6, 1.0]);
    let mut word =
        |_| (0..64).fold(0, |word, i| word | u64::from(random.next_f64() < density) << i);
    (0..len.div_ceil(64)).map(&mut word).collect()
}

fn is_set(mask: &[u64], i: usize) -> bool {
    mask[i / 64] >> (i % 64) & 1 == 1
}

fn decode_integer(element: &[u8], signed: bool) -> i128 {
    let negative = signed && element[element.len() - 1] >= 0x80;
    element.iter().rfold(-i128::from(negative), |value, &byte| value << 8 | i128::from(byte))
}

fn decode_float(element: &[u8]) -> f64 {
    match (element.len(), decode_integer(element, false)) {
        (2, bits) => half::f16::from_bits(bits as u16).into(),
        (4, bits) => f32::from_bits(bits as u32).into(),
        (_, bits) => f64::from_bits(bits as u64),
    }
}

#[test]
fn decode_and_select_round_trip_exactly() {
    for_each_column(|column, stored, random, seed| {
        let (chunk, bytes) = (Chunk::parse(stored).unwrap(), column.element_type.bytes());
        let start = random.next_below(chunk.len() + 1);
        for range in [0..chunk.len(), start..start + random.next_below(chunk.len() - start + 1)] {
            let mut out = vec![0xaa; range.len() * bytes];
            chunk.decode(range.clone(), &mut out).unwrap();
            assert!(out == column.raw[range.start * bytes..range.end * bytes], "seed {seed}");
        }
        let mask = generate_mask(chunk.len(), random);
        let elements = column.raw.chunks(bytes).enumerate().filter(|(i, _)| is_set(&mask, *i));
        let expected: Vec<u8> = elements.flat_map(|(_, element)| element).copied().collect();
        let mut out = vec![0xaa; expected.len()];
        chunk.select(&mask, &mut out).unwrap();
        assert!(out == expected, "seed {seed}");
    });
}

#[test]
fn match_masks_equal_scalar_comparison() {
    for_each_column(|column, stored, random, seed| {
        let elements: Vec<_> = column.raw.chunks(column.element_type.bytes()).collect();
        if elements.is_empty() {
            return;
        }
        let chunk = Chunk::parse(stored).unwrap();
        for _ in 0..4 {
            let range = match column.element_type {
                ElementType::Bytes { .. } => return,
                ElementType::Int { signed, .. } => {
                    let [a, b] = [(); 2].map(|()| {
                        let value = decode_integer(random.choose(&elements), signed);
                        random.choose(&[value, value, value - 1, value + 1, i128::MIN, i128::MAX])
                    });
                    ValueRange::Int(a.min(b), random.choose(&[a.max(b), a]))
                }
                ElementType::Float { .. } if random.next_below(6) == 0 => ValueRange::Nan,
                ElementType::Float { .. } => {
                    let [a, b] = [(); 2].map(|()| {
                        let (x, infinity) = (decode_float(random.choose(&elements)), f64::INFINITY);
                        random.choose(&[
                            x,
                            x,
                            x,
                            x.next_up(),
                            x.next_down(),
                            0.0,
                            -0.0,
                            infinity,
                            -infinity,
                        ])
                    });
                    ValueRange::Float(a.min(b), random.choose(&[a.max(b), a]))
                }
            };
            let is_in_range = |element: &[u8]| match range {
                ValueRange::Int(low, high) => {
                    let signed =
                        matches!(column.element_type, ElementType::Int { signed: true, .. });
                    (low..=high).contains(&decode_integer(element, signed))
                }
                ValueRange::Float(low, high) => (low..=high).contains(&decode_float(element)),
                ValueRange::Nan => decode_float(element).is_nan(),
            };
            let mut mask = vec![random.choose(&[0, 0, 0x0101]); elements.len().div_ceil(64)];
            let mut expected = mask.clone();
            for (i, element) in elements.iter().enumerate() {
                expected[i / 64] |= u64::from(is_in_range(element)) << (i % 64);
            }
            let (candidates, mut partial) = (generate_mask(elements.len(), random), mask.clone());
            chunk.mark_matches(range, None, &mut mask).unwrap();
            assert!(mask == expected, "seed {seed}: {range:?}");
            chunk.mark_matches(range, Some(&candidates), &mut partial).unwrap();
            let agrees = |i| !is_set(&candidates, i) || is_set(&partial, i) == is_set(&expected, i);
            assert!((0..elements.len()).all(agrees), "seed {seed}: {range:?}");
            let has_match = elements.iter().any(|element| is_in_range(element));
            assert!(chunk.may_contain(range).unwrap() || !has_match, "seed {seed}: {range:?}");
        }
    });
}

#[test]
fn sums_equal_scalar_addition() {
    for_each_column(|column, stored, random, seed| {
        let chunk = Chunk::parse(stored).unwrap();
        let mask = generate_mask(chunk.len(), random);
        let elements = column.raw.chunks(column.element_type.bytes()).enumerate();
        let selected = elements.filter(|(i, _)| is_set(&mask, *i)).map(|(_, element)| element);
        match (column.element_type, chunk.sum(&mask)) {
            (ElementType::Int { signed, .. }, Ok(Sum::Int(sum))) => {
                assert_eq!(
                    sum,
                    selected.map(|element| decode_integer(element, signed)).sum(),
                    "seed {seed}"
                );
            }
            (ElementType::Float { .. }, Ok(Sum::Float(sum))) => {
                let expected: f64 = selected.clone().map(decode_float).sum();
                let magnitude: f64 =
                    selected.clone().map(|element| decode_float(element).abs()).sum();
                if magnitude.is_finite() {
                    assert!((sum - expected).abs() <= magnitude * 1e-12, "seed {seed}");
                } else if selected.map(decode_float).any(|value| !value.is_finite()) {
                    assert!(!sum.is_finite(), "seed {seed}");
                }
            }
            (element_type, sum) => {
                assert!(matches!(element_type, ElementType::Bytes { .. }), "seed {seed}: {sum:?}")
            }
        }
    });
}

#[test]
fn bit_flip_fails_checksum_and_never_panics_with_valid_checksum() {
    for_each_column(|_, stored, random, seed| {
        let mut stored = stored.to_vec();
        let end = stored.len() - 4;
        // Skip the 10-byte header, which only describes the chunk's size.
        let offset = 10 + random.next_below((end - 10).min(60));
        stored[offset] ^= 1 << random.next_below(8);
        let error = Chunk::parse(&stored).err().map(|error| error.to_string());
        assert!(error.is_some_and(|error| error.contains("checksum")), "seed {seed}");

        let checksum = crc32fast::hash(&stored[..end]);
        stored[end..].copy_from_slice(&checksum.to_le_bytes());
        if let Ok(chunk) = Chunk::parse(&stored) {
            let mut out = vec![0; chunk.len() * chunk.element_type().bytes()];
            let mut mask = generate_mask(chunk.len(), random);
            chunk.decode(0..chunk.len(), &mut out).unwrap();
            chunk.select(&mask, &mut out).unwrap();
            let _ =
                (chunk.sum(&mask), chunk.mark_matches(ValueRange::Int(-5, 900), None, &mut mask));
        }
    });
}

#[test]
fn encoded_size_is_bounded_for_each_distribution() {
    const LEN: usize = 16_384;
    const FILL: f64 = 9.969_209_968_386_869e36;
    type Generator = fn(usize, &mut Random) -> u64;
    fn random_price(random: &mut Random) -> f64 {
        random.next_below(4000) as f64 / 100.0
    }
    let (int, float) =
        (ElementType::Int { bytes: 8, signed: true }, ElementType::Float { bytes: 8 });
    let cases: [(&str, ElementType, f64, Generator); 14] =
        [
            ("constant", int, 0.02, |_, _| 7),
            ("a narrow range", int, 10.1, |_, r| (1 << 50) + r.next_below(1000) as u64),
            ("whole seconds", int, 10.1, |_, r| 1_000_000 * r.next_below(1000) as u64),
            ("ascending", int, 4.3, |i, r| (i * 1000 + r.next_below(8)) as u64),
            ("low cardinality", int, 3.1, |_, r| Random(r.next_below(8) as u64).next_u64()),
            ("runs", int, 0.9, |i, _| Random(i as u64 / 100).next_u64()),
            ("outliers", int, 11.0, |i, r| {
                if i % 97 == 0 { r.next_u64() } else { r.next_below(1000) as u64 }
            }),
            ("decimals", float, 12.1, |_, r| random_price(r).to_bits()),
            ("some missing", float, 12.0, |i, r| {
                if i % 9 == 0 { FILL } else { random_price(r) }.to_bits()
            }),
            ("mostly missing", float, 0.4, |i, r| {
                if i % 99 > 0 { FILL } else { random_price(r) }.to_bits()
            }),
            ("some thirds", float, 13.0, |i, r| {
                (random_price(r) / if i % 99 > 0 { 1.0 } else { 3.0 }).to_bits()
            }),
            ("no decimals", float, 58.0, |_, r| ((r.next_f64() - 0.5) * 1.1).to_bits()),
            ("smooth", ElementType::Float { bytes: 4 }, 8.0, |i, _| {
                (630.0 + (i as f32 / 700.0).sin()).to_bits().into()
            }),
            ("labels", ElementType::Bytes { bytes: 8 }, 2.2, |_, r| {
                0x6162_6300 + r.next_below(4) as u64
            }),
        ];
    for (name, element_type, max_bits, generate) in cases {
        let mut random = Random(1);
        let elements = (0..LEN).map(|i| generate(i, &mut random).to_le_bytes());
        let raw: Vec<u8> =
            elements.flat_map(|bytes| bytes.into_iter().take(element_type.bytes())).collect();
        let bits =
            encode(element_type, Some(&FILL.to_le_bytes()), &raw).len() as f64 * 8.0 / LEN as f64;
        assert!(bits <= max_bits, "{name}: {bits} bits per value");
    }
}

#[test]
fn text_falls_back_to_zstd() {
    let raw = "It is a quick brown fox, jumping over the lazy dog. ".repeat(300).into_bytes();
    let stored = encode(ElementType::Int { bytes: 1, signed: false }, None, &raw);
    assert!(stored.len() < 200, "{} bytes", stored.len());
    let mut out = vec![0; 3];
    Chunk::parse(&stored).unwrap().decode(8..11, &mut out).unwrap();
    assert_eq!(out, b"qui");
}

#[test]
fn oversized_chunk_is_rejected() {
    let pipeline =
        Pipeline::new(&[Filter::packed(ElementType::Bytes { bytes: 1 }, None)], 1).unwrap();
    let error = pipeline.encode(&vec![0; MAX_ELEMENTS + 1]).unwrap_err();
    assert!(error.to_string().contains("at most 33554432 elements"), "{error}");
}
