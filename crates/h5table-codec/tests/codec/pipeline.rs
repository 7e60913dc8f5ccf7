use h5table_codec::{ElementType, Error, Filter, Pipeline, Preset, complete_params, id};

use crate::data::{Random, generate_column};

fn make_filter(id: u16, params: &[u32]) -> Filter {
    Filter { id, optional: true, params: params.to_vec(), name: String::new() }
}

fn build_pipeline(filters: &[Filter], element_type: ElementType, len: usize) -> Pipeline {
    let complete = |filter: &Filter| Filter {
        params: complete_params(filter, element_type, &[len as u64]),
        ..filter.clone()
    };
    Pipeline::new(&filters.iter().map(complete).collect::<Vec<_>>(), element_type.bytes()).unwrap()
}

fn list_filter_chains() -> Vec<Vec<Filter>> {
    vec![
        vec![],
        vec![Filter::deflate(1)],
        vec![Filter::shuffle(), Filter::deflate(1)],
        vec![Filter::shuffle(), Filter::deflate(6), Filter::fletcher32()],
        vec![Filter::fletcher32(), Filter::shuffle(), make_filter(id::ZSTD, &[3])],
        vec![make_filter(id::LZ4, &[1000])],
        vec![Filter::shuffle(), make_filter(id::LZF, &[])],
        vec![make_filter(id::BZIP2, &[1])],
        vec![make_filter(id::BITSHUFFLE, &[])],
        vec![make_filter(id::BITSHUFFLE, &[64, 2])],
        vec![make_filter(id::BITSHUFFLE, &[0, 3, 1])],
        vec![make_filter(id::BLOSC, &[0, 0, 0, 0, 5, 2, 4])],
        vec![make_filter(id::BLOSC2, &[0, 0, 0, 0, 1, 1, 5])],
        vec![make_filter(id::BLOSC2, &[])],
        vec![make_filter(id::PACKED, &[]), Filter::fletcher32()],
    ]
}

#[test]
fn chunks_round_trip_and_damaged_input_never_panics() {
    let chains = list_filter_chains();
    for seed in 0..600 {
        let mut random = Random(seed);
        let (column, filters) =
            (generate_column(&mut random), &chains[seed as usize % chains.len()]);
        let pipeline = build_pipeline(
            filters,
            column.element_type,
            column.raw.len() / column.element_type.bytes(),
        );
        let (mut stored, filter_mask) = pipeline.encode(&column.raw).unwrap();
        let mut out = vec![0xaa; column.raw.len()];
        pipeline.decode(&stored, filter_mask, &mut out).unwrap();
        assert!(out == column.raw, "seed {seed}");
        if stored.is_empty() {
            continue;
        }
        let offset = random.next_below(stored.len());
        stored[offset] ^= 1 << random.next_below(8);
        let result = pipeline.decode(&stored, filter_mask, &mut out);
        let checksummed = [id::DEFLATE, id::FLETCHER32, id::PACKED];
        let has_checksum = filters.last().is_some_and(|filter| checksummed.contains(&filter.id));
        assert!(!has_checksum || result.is_err() || out == column.raw, "seed {seed}");
        let _ = pipeline.decode(&stored[..offset], filter_mask, &mut out);
    }
}

#[test]
fn libdeflate_decodes_column_encoder_output() {
    for seed in 0..600 {
        let column = generate_column(&mut Random(seed));
        // Long enough for the window to slide, and for several stored blocks.
        let raw = if seed % 20 == 0 { column.raw.repeat(17) } else { column.raw };
        let filters = [Filter::shuffle(), Filter::deflate(1)];
        let (preceding_filters, _) = filters[seed as usize % 2..].split_at(1 - seed as usize % 2);
        let encode =
            |filters| build_pipeline(filters, column.element_type, 0).encode(&raw).unwrap().0;
        let (stored, mut out) = (encode(&filters[seed as usize % 2..]), vec![0; raw.len()]);
        libdeflater::Decompressor::new().zlib_decompress(&stored, &mut out).unwrap();
        assert!(out == encode(preceding_filters), "seed {seed}");
    }
}

#[test]
fn wrong_output_length_is_an_error() {
    let element_type = ElementType::Int { bytes: 4, signed: true };
    for filters in list_filter_chains() {
        let pipeline = build_pipeline(&filters, element_type, 1000);
        let (stored, filter_mask) = pipeline.encode(&[7; 4000]).unwrap();
        for len in [3996, 4004] {
            assert!(
                pipeline.decode(&stored, filter_mask, &mut vec![0; len]).is_err(),
                "{filters:?}"
            );
        }
    }
}

#[test]
fn unsupported_filter_error_includes_id_and_name() {
    let zfp = Filter { name: "zfp".into(), ..make_filter(32_013, &[]) };
    let error = Pipeline::new(&[zfp], 4).unwrap_err();
    assert_eq!(error, Error::Unsupported { id: 32_013, name: "zfp".into() });
    assert_eq!(error.to_string(), "HDF5 filter 32013 (zfp) is not supported");
}

#[test]
fn portable_shuffles_integers_but_not_prices() {
    let mut random = Random(0);
    let mut sample = |to_bits: fn(usize) -> u64| -> Vec<u8> {
        (0..4096).flat_map(|_| to_bits(random.next_below(900)).to_le_bytes()).collect()
    };
    let ids = sample(|n| (n * 73) as u64 % 256 + (1 << 40));
    let prices = sample(|n| (n as f64 / 100.0).to_bits());
    let filters =
        |element_type, sample| Preset::Portable.choose_filters(element_type, None, sample);
    let shuffled = [Filter::shuffle(), Filter::deflate(1)];
    assert_eq!(filters(ElementType::Int { bytes: 8, signed: true }, &ids), shuffled);
    assert_eq!(filters(ElementType::Float { bytes: 8 }, &prices), [Filter::deflate(1)]);
}
