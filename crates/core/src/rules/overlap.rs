//! Whether any text matches both of two patterns.

use std::collections::BTreeSet;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Piece {
    Byte(u8),
    /// Any bytes but this one, or none.
    Until(u8),
    /// Any bytes, or none.
    Any,
}

/// `text` with each `*` standing for any bytes up to the next `separator`.
pub(crate) fn pieces(text: &str, separator: u8) -> impl Iterator<Item = Piece> {
    text.bytes().map(move |b| if b == b'*' { Piece::Until(separator) } else { Piece::Byte(b) })
}

pub(crate) fn overlap(one: &[Piece], other: &[Piece]) -> bool {
    let is_star = |piece: Option<&Piece>| matches!(piece, Some(Piece::Until(_) | Piece::Any));
    let takes = |star: &Piece, byte: u8| *star != Piece::Until(byte);
    let mut seen = BTreeSet::new();
    let mut open = vec![(0, 0)];
    while let Some((i, j)) = open.pop() {
        if !seen.insert((i, j)) {
            continue;
        }
        let (left, right) = (one.get(i), other.get(j));
        open.extend(is_star(left).then_some((i + 1, j)));
        open.extend(is_star(right).then_some((i, j + 1)));
        open.extend(match (left, right) {
            (None, None) => return true,
            (Some(Piece::Byte(a)), Some(Piece::Byte(b))) => (a == b).then_some((i + 1, j + 1)),
            (Some(Piece::Byte(byte)), Some(star)) => takes(star, *byte).then_some((i + 1, j)),
            (Some(star), Some(Piece::Byte(byte))) => takes(star, *byte).then_some((i, j + 1)),
            _ => None,
        });
    }
    false
}
