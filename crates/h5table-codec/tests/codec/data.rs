//! Generates seeded random columns with a variety of distributions.

use h5table_codec::ElementType;

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn next_u64(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ z >> 31
    }

    pub fn next_below(&mut self, end: usize) -> usize {
        (self.next_u64() % end as u64) as usize
    }

    pub fn next_f64(&mut self) -> f64 {
        (self.next_u64() >> 11) as f64 / (1u64 << 53) as f64
    }

    pub fn choose<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.next_below(items.len())]
    }
}

pub struct Column {
    pub element_type: ElementType,
    pub fill: Vec<u8>,
    pub raw: Vec<u8>,
}

fn to_float_bits(value: f64, bytes: usize) -> u64 {
    match bytes {
        2 => half::f16::from_f64(value).to_bits().into(),
        4 => (value as f32).to_bits().into(),
        _ => value.to_bits(),
    }
}

/// Generates a column from a random distribution, with random rates of repeats, outliers and fill
/// values.
pub fn generate_column(random: &mut Random) -> Column {
    let element_type = match random.next_below(7) {
        0..3 => ElementType::Int {
            bytes: random.choose(&[1, 2, 4, 8, 8]),
            signed: random.next_below(2) == 0,
        },
        3..6 => ElementType::Float { bytes: random.choose(&[2, 4, 4, 8, 8, 8]) },
        _ => ElementType::Bytes { bytes: random.choose(&[1, 3, 8, 21]) },
    };
    let bytes = element_type.bytes();
    let len = random.choose(&[0, 1, 2, 63, 64, 256, 257, 1000, 1024, 2500, 5000]);
    let (width, step) = (random.next_below(65) as u32, random.choose(&[1, 1, 1, 6, 1_000_000]));
    let width = random.choose(&[width, width / 4]);
    let (distribution, scale) =
        (random.next_below(4), random.choose(&[1.0, 100.0, 1e7, 3.7, -100.0]));
    let origin = random.next_u64();
    let mut base = random.choose(&[0, 0, 1000u64.wrapping_neg(), origin]);
    let pool: Vec<_> = (0..random.choose(&[2, 9, 200])).map(|_| random.next_u64()).collect();
    let [repeat_rate, outlier_rate, fill_rate, zero_rate] =
        [(); 4].map(|()| random.choose(&[0.0, 0.0, 0.0, 0.0, 0.002, 0.03, 0.3, 0.98]));
    let sign_bit = 1u64 << (8 * bytes.min(8) - 1);
    let (fill, special) = match element_type {
        ElementType::Float { .. } => {
            let special = [f64::NAN, -0.0, f64::INFINITY, f64::NEG_INFINITY, 1e-310, 0.1 + 0.2];
            (
                to_float_bits(9.969_209_968_386_869e36, bytes),
                special.map(|x| to_float_bits(x, bytes)),
            )
        }
        _ => (sign_bit + 1, [sign_bit, sign_bit - 1, u64::MAX, 0, 1, sign_bit / 2]),
    };
    let to_element =
        |bits: u64| bits.to_le_bytes().into_iter().chain([0, 7]).chain([0; 16]).take(bytes);

    let (mut raw, mut bits) = (Vec::new(), 0);
    for _ in 0..len {
        let code = random.next_u64().checked_shr(64 - width).unwrap_or(0);
        let noise = code.wrapping_mul(step);
        if distribution == 1 {
            base = base.wrapping_add(noise);
        }
        let integer =
            if distribution == 2 { random.choose(&pool) } else { base.wrapping_add(noise) };
        if random.next_f64() >= repeat_rate {
            bits = match element_type {
                ElementType::Float { .. } if distribution == 3 => {
                    to_float_bits(random.next_f64() - 0.4, bytes)
                }
                ElementType::Float { .. } => to_float_bits(integer as i64 as f64 / scale, bytes),
                _ => integer,
            };
        }
        let outlier = [random.next_u64(), random.choose(&special)];
        raw.extend(to_element(match () {
            () if random.next_f64() < fill_rate => fill,
            () if random.next_f64() < zero_rate => 0,
            () if random.next_f64() < outlier_rate => random.choose(&outlier),
            () => bits,
        }));
    }
    Column { element_type, fill: to_element(fill).collect(), raw }
}
