//! Objects, attributes and chunks round-trip unchanged.

use h5table_codec::Filter;
use h5table_store::*;

use crate::support::*;

fn create_dataset_info(datatype: Datatype, shape: &[u64], layout: Layout) -> DatasetInfo {
    let max_shape = shape.iter().copied().map(Some).collect();
    DatasetInfo { datatype, shape: shape.into(), max_shape, layout, filters: vec![], fill: None }
}

#[test]
fn attributes_of_every_type_survive_reopening() {
    let fixed = |datatype: Datatype| Attribute::scalar(datatype.clone(), vec![1; datatype.size()]);
    let member = |name: &str, offset, datatype| Member { name: name.into(), offset, datatype };
    let text = Datatype::VarText { utf8: true };
    let texts = Values::Variable(vec!["香".into(), vec![]]);
    let record = vec![member("n", 0, Datatype::int(2, true)), member("s", 8, text.clone())];
    let big = Datatype::Int { bytes: 2, signed: true, big_endian: true };
    let attributes = [
        Attribute::token("COLUMN_TABLE"),
        Attribute::text(""),
        Attribute::texts(&[""; 0]),
        Attribute::texts(&vec!["é".repeat(25); 10_000]),
        Attribute::bool(true),
        fixed(Datatype::int(16, true)),
        fixed(Datatype::float(2)),
        fixed(Datatype::Float { bytes: 4, big_endian: true }),
        fixed(Datatype::Bitfield { bytes: 1, big_endian: false }),
        fixed(Datatype::Time { bytes: 4, big_endian: false }),
        fixed(Datatype::Opaque { bytes: 3, tag: String::new() }),
        fixed(Datatype::Enum {
            base: Box::new(big),
            members: vec![("A".into(), -2), ("B".into(), 257)],
        }),
        fixed(Datatype::Array { shape: vec![2, 3], base: Box::new(Datatype::float(8)) }),
        Attribute { datatype: text, shape: vec![2], values: texts.clone() },
        Attribute {
            datatype: Datatype::VarLen(Box::new(Datatype::int(1, false))),
            shape: vec![2],
            values: texts.clone(),
        },
        Attribute {
            datatype: Datatype::Compound { bytes: 16, members: record },
            shape: vec![2],
            values: Values::Members(vec![Values::Fixed(vec![1, 0, 2, 0]), texts]),
        },
    ];
    let (_directory, path) = create_temporary_path();
    let transaction = open(&path, Mode::Create).write().unwrap();
    transaction.container().create_group("/a/名").unwrap();
    for (number, attribute) in attributes.iter().enumerate() {
        transaction
            .container()
            .set_attribute("/a/名", &format!("é{number}"), &Attribute::u64(7))
            .unwrap();
        transaction.container().set_attribute("/a/名", &format!("é{number}"), attribute).unwrap();
    }
    transaction.commit().unwrap();

    let reader = open(&path, Mode::Read).read().unwrap();
    for (number, attribute) in attributes.iter().enumerate() {
        let actual = reader.container().attribute("/a/名", &format!("é{number}")).unwrap();
        assert!(actual.as_ref() == Some(attribute), "{}", attribute.datatype);
        assert_eq!(
            Datatype::decode(&attribute.datatype.encode().unwrap()).unwrap(),
            attribute.datatype
        );
    }
    assert_eq!(reader.container().attribute_names("/a/名").unwrap().len(), attributes.len());
    assert_eq!(reader.container().attribute("/a", "absent").unwrap(), None);
    assert_eq!(reader.container().kind("/a/b/c").unwrap(), None);
}

#[test]
fn copy_preserves_chunks_and_remaps_both_reference_types() {
    let (from, to) = (File::memory().unwrap(), File::memory().unwrap());
    commit_rows(&from, "/t/x", 1000).unwrap();
    let transaction = from.write().unwrap();
    for (name, standard) in [("old", false), ("standard", true)] {
        transaction
            .container()
            .set_references("/t", name, &["/t/x".into()], standard, standard)
            .unwrap();
    }
    transaction.commit().unwrap();

    commit_rows(&to, "/before", 10).unwrap();
    let transaction = to.write().unwrap();
    copy_object(from.read().unwrap().container(), "/t", transaction.container(), "/in/u").unwrap();
    transaction.commit().unwrap();

    assert_eq!(count_rows(&to, "/in/u/x"), 1000);
    let reader = to.read().unwrap();
    let copy = reader.container();
    for name in ["old", "standard"] {
        let attribute = copy.attribute("/in/u", name).unwrap().unwrap();
        assert_eq!(attribute.as_references().unwrap(), [Some(copy.id("/in/u/x").unwrap())]);
    }
    assert_eq!(copy.children("/in/u").unwrap(), [("x".into(), Some(copy.id("/in/u/x").unwrap()))]);
    assert_eq!(copy.kind("/in/u/x/y").unwrap(), None);
    let paths: Vec<_> = walk(&**copy, "/").unwrap().into_iter().map(|(path, _)| path).collect();
    assert_eq!(paths, ["/", "/before", "/in", "/in/u", "/in/u/x"]);
}

#[test]
fn every_layout_reads_as_the_same_grid_of_values() {
    let shape = [5, 7, 3];
    let elements: Vec<u8> = (0..105).collect();
    let chunked = |filters, max_shape: [Option<u64>; 3]| DatasetInfo {
        filters,
        max_shape: max_shape.into(),
        ..create_dataset_info(Datatype::int(1, false), &shape, Layout::Chunked(vec![2, 3, 2]))
    };
    let scale_offset = Filter { id: 6, optional: true, params: vec![2, 0], name: String::new() };
    let cases = [
        create_dataset_info(Datatype::int(1, false), &shape, Layout::Contiguous { offset: None }),
        chunked(vec![], shape.map(Some)),
        chunked(vec![Filter::shuffle(), Filter::deflate(1), Filter::fletcher32()], [None; 3]),
        chunked(vec![Filter::deflate(1)], [Some(5), None, Some(3)]),
        chunked(vec![scale_offset], shape.map(Some)),
    ];
    for info in cases {
        let file = File::memory().unwrap();
        let transaction = file.write().unwrap();
        transaction.container().create_dataset("/d", &info).unwrap();
        transaction
            .container()
            .write("/d", &[0; 3], &shape, &Values::Fixed(elements.clone()))
            .unwrap();
        transaction.container().create_dataset("/e", &info).unwrap();
        let source = Dataset::open(transaction.container().clone(), "/d").unwrap();
        let target = Dataset::open(transaction.container().clone(), "/e").unwrap().into_writer();
        let (mut out, mut digests) = (vec![0; source.chunk_bytes()], Vec::new());
        for chunk in 0..source.chunk_count() {
            source.read_chunk(chunk, &mut out).unwrap();
            let encoded = target.encode(chunk, &out).unwrap();
            digests.push(encoded.digest());
            target.write(encoded).unwrap();
        }
        transaction.commit().unwrap();

        let reader = file.read().unwrap();
        assert_eq!(
            reader.container().read("/e", &[0; 3], &shape).unwrap(),
            Values::Fixed(elements.clone()),
            "{info:?}"
        );
        let copy = Dataset::open(reader.container().clone(), "/e").unwrap();
        for (chunk, expected) in (0..).zip(digests) {
            assert_eq!(copy.chunk_digest(chunk).unwrap(), expected, "{info:?}");
            copy.read_chunk(chunk, &mut out).unwrap();
            assert!(chunk > 0 || out[..2] == [0, 1]);
        }
    }
}

#[test]
fn unwritten_elements_read_as_the_fill() {
    let transaction = File::memory().unwrap().write().unwrap();
    let container = transaction.container();
    let filled = |datatype, fill: &[u8]| DatasetInfo {
        fill: Some(fill.into()),
        ..create_dataset_info(datatype, &[4], Layout::Chunked(vec![2]))
    };
    container.create_dataset("/n", &filled(Datatype::int(2, true), &[1, 2])).unwrap();
    let (numbers, mut out) = (Dataset::open(container.clone(), "/n").unwrap(), [0; 4]);
    numbers.read_chunk(1, &mut out).unwrap();
    assert_eq!((out, numbers.chunk_digest(1).unwrap()), ([1, 2, 1, 2], 0));

    let info = DatasetInfo {
        filters: vec![Filter::deflate(1)],
        ..filled(Datatype::VarText { utf8: true }, b"none")
    };
    container.create_dataset("/s", &info).unwrap();
    container.write("/s", &[1], &[1], &Values::Variable(vec![b"one".into()])).unwrap();
    assert_eq!(container.dataset("/s").unwrap(), info);
    let expected = Values::Variable(vec![b"none".into(), b"one".into(), b"none".into()]);
    assert_eq!(container.read("/s", &[0], &[3]).unwrap(), expected);
}

#[test]
fn filter_mask_changes_at_equal_chunk_size() {
    let transaction = File::memory().unwrap().write().unwrap();
    let container = transaction.container();
    container
        .create_dataset(
            "/x",
            &DatasetInfo { shape: vec![2], ..create_column_info(2, vec![Filter::shuffle()]) },
        )
        .unwrap();
    for filter_mask in [0, 1, 0] {
        container.write_chunk("/x", &[0], &[7; 16], filter_mask).unwrap();
        assert_eq!(container.read_chunk("/x", &[0], &mut Vec::new()).unwrap(), Some(filter_mask));
        assert_eq!(container.chunks("/x").unwrap().unwrap()[0].filter_mask, filter_mask);
    }
}

#[test]
fn an_unknown_filter_is_named_when_a_chunk_is_read() {
    let transaction = File::memory().unwrap().write().unwrap();
    let unknown = Filter { id: 40_000, optional: true, params: vec![], name: String::new() };
    transaction
        .container()
        .create_dataset(
            "/x",
            &DatasetInfo { shape: vec![2], ..create_column_info(2, vec![unknown]) },
        )
        .unwrap();
    transaction.container().write_chunk("/x", &[0], &[7; 9], 0).unwrap();
    let error = Dataset::open(transaction.container().clone(), "/x")
        .unwrap()
        .read_chunk(0, &mut [0; 16])
        .unwrap_err();
    assert_eq!(error.kind(), &ErrorKind::Filter);
    assert!(error.to_string().starts_with("memory: /x: chunk 0: HDF5 filter 40000"), "{error}");
}

#[test]
fn repeated_commits_update_many_objects() {
    let (_directory, path) = create_temporary_path();
    let file = open(&path, Mode::Create);
    for rows in [1, 100, 70, 200] {
        let transaction = file.write().unwrap();
        (0..600)
            .try_for_each(|column| {
                extend_column(transaction.container(), &format!("/t/{column}"), rows)
            })
            .unwrap();
        transaction.commit().unwrap();
        assert_eq!(crate::support::count_rows(&file, "/t/599"), rows);
    }
    let transaction = file.write().unwrap();
    transaction.container().delete("/t/0").unwrap();
    transaction.container().rename("/t/1", "/u/0").unwrap();
    transaction.commit().unwrap();
    assert_eq!(
        [count_rows(&file, "/t/0"), count_rows(&file, "/t/1"), count_rows(&file, "/u/0")],
        [0, 0, 200]
    );
}
