//! The zigzag varints inside records, and the byte strings whose lengths they give.

#[inline]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

/// The number of bytes that [`put`] writes.
#[inline]
pub(super) fn size(value: i64) -> usize {
    // Dividing by 7 and rounding up, for 1 to 64 bits, without the division.
    let bits = u64::BITS - (zigzag(value) | 1).leading_zeros();
    (bits as usize * 9 + 64) / 64
}

#[inline]
pub(super) fn put(out: &mut Vec<u8>, value: i64) {
    let mut bits = zigzag(value);
    while bits >= 0x80 {
        out.push(bits as u8 | 0x80);
        bits >>= 7;
    }
    out.push(bits as u8);
}

/// Lengths, counts and deltas from zero up to this take at most three bytes.
pub(super) const SHORT: u64 = 1 << 20;

/// The bytes of a value below [`SHORT`], the first one lowest, and how many there are.
#[inline]
pub(super) fn short(value: u64) -> (u64, usize) {
    match value << 1 {
        bits @ ..0x80 => (bits, 1),
        bits @ ..0x4000 => (bits & 0x7f | (bits >> 7) << 8 | 0x80, 2),
        bits => (bits & 0x7f | (bits >> 7 & 0x7f) << 8 | (bits >> 14) << 16 | 0x8080, 3),
    }
}

/// Reads a varint off the front of `input`, or gives `None` if it is cut off or wider than 64 bits.
#[inline]
pub(super) fn take(input: &mut &[u8]) -> Option<i64> {
    let (bits, rest) = match **input {
        [low @ ..0x80, ref rest @ ..] => (u64::from(low), rest),
        [low, high @ ..0x80, ref rest @ ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, rest),
        _ => split_long(input)?,
    };
    *input = rest;
    Some((bits >> 1) as i64 ^ -((bits & 1) as i64))
}

fn split_long(input: &[u8]) -> Option<(u64, &[u8])> {
    let mut bits = 0;
    for (index, &byte) in input.iter().take(10).enumerate() {
        bits |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            // The tenth byte has room for one bit.
            return (index < 9 || byte <= 1).then(|| (bits, &input[index + 1..]));
        }
    }
    None
}

/// The number of bytes that [`put_bytes`] writes.
#[inline]
pub(super) fn bytes_size(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| size(bytes.len() as i64) + bytes.len())
}

#[inline]
pub(super) fn put_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    match bytes {
        Some(bytes) => {
            put(out, bytes.len() as i64);
            out.extend_from_slice(bytes);
        }
        None => put(out, -1),
    }
}

/// Reads a length and that many bytes. The outer `None` is bad input and the inner one is null.
#[inline]
pub(super) fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match take(input)? {
        -1 => Some(None),
        length => input.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_width_has_its_stated_size_and_reads_back() {
        for power in (0..64).map(|shift| 1_i64 << shift) {
            for value in [power, power.wrapping_sub(1), power.wrapping_neg(), !power] {
                let mut bytes = Vec::new();
                put(&mut bytes, value);
                assert_eq!(bytes.len(), size(value), "{value}");
                let mut input = &bytes[..];
                assert_eq!((take(&mut input), input.len()), (Some(value), 0));
                assert_eq!(take(&mut &bytes[..bytes.len() - 1]), None);
            }
        }
    }

    #[test]
    fn a_varint_wider_than_64_bits_is_refused() {
        assert_eq!(take(&mut &[[0xff; 9].as_slice(), &[2]].concat()[..]), None);
        assert_eq!(take(&mut &[[0x80; 10].as_slice(), &[0]].concat()[..]), None);
    }
}
