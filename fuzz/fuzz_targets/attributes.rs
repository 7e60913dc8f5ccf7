//! Any bytes, under any type and shape, must read as a value or as `None`, and survive a file.

#![no_main]

use h5table::store::{Attribute, Datatype, File, Member, Padding, Values};

/// A type that `type_bytes` describes, three bytes for each level.
fn build_datatype(type_bytes: &[u8]) -> Datatype {
    let [class, bytes, flags, ref rest @ ..] = *type_bytes else { return Datatype::boolean() };
    let (bytes, flag_0, flag_1) = (usize::from(bytes % 20), flags & 1 != 0, flags & 2 != 0);
    let base = || Box::new(build_datatype(rest));
    match class % 8 {
        0 => Datatype::Int { bytes, signed: flag_0, big_endian: flag_1 },
        1 => Datatype::Float { bytes, big_endian: flag_0 },
        2 => {
            let paddings = [Padding::NullTerminated, Padding::Null, Padding::Space];
            Datatype::Text { bytes, padding: paddings[usize::from(flags % 3)], utf8: flag_1 }
        }
        3 => Datatype::VarText { utf8: flag_0 },
        4 => Datatype::Bitfield { bytes, big_endian: flag_0 },
        5 => Datatype::Enum { base: base(), members: vec![("A".into(), (flags % 100).into())] },
        6 => Datatype::Array { shape: vec![(flags % 4).into()], base: base() },
        _ => {
            let member =
                Member { name: "a".into(), offset: usize::from(flags % 4), datatype: *base() };
            Datatype::Compound { bytes, members: vec![member] }
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: ([u8; 9], Option<u8>, bool, &[u8])| {
    let (type_bytes, len, variable, data) = input;
    let values = match variable {
        true => Values::Variable(data.split(|&byte| byte == b',').map(Vec::from).collect()),
        false => Values::Fixed(data.into()),
    };
    let shape = len.into_iter().map(u64::from).collect();
    let attribute = Attribute { datatype: build_datatype(&type_bytes), shape, values };
    let _ = (attribute.as_text(), attribute.as_u64(), attribute.as_f64(), attribute.as_bool());
    let _ = (attribute.datatype.to_string(), attribute.datatype.element_type());

    let transaction = File::memory().unwrap().write().unwrap();
    if transaction.container().set_attribute("/", "a", &attribute).is_ok() {
        let stored = transaction.container().attribute("/", "a").unwrap().unwrap();
        assert_eq!((stored.shape, stored.values), (attribute.shape, attribute.values));
    }
});
