//! Seeded inputs. They are too large for the branch predictor to memorize.

use fastrand::Rng;
use mr_core::Buffer;

/// Number of keys or rows in each input.
pub const RECORD_COUNT: usize = 200_000;

/// Distributions of keys.
#[derive(Clone, Copy, Debug)]
pub enum KeyKind {
    /// Zipf-distributed words of 2 to 12 letters.
    Word,
    /// Zipf-distributed decimal numbers of 1 to 5 digits.
    Number,
    /// Uniformly distributed 9-byte identifiers.
    UserId,
    /// URLs of 40 to 80 bytes with a common prefix.
    Url,
}

impl KeyKind {
    pub const ALL: [Self; 4] = [Self::Word, Self::Number, Self::UserId, Self::Url];

    /// Returns a random key.
    pub fn generate(self, rng: &mut Rng) -> String {
        let zipf_rank = 100_000_f64.powf(rng.f64()) as u64;
        let generate_letters = |len_range| {
            let mut rng = Rng::with_seed(zipf_rank);
            (0..rng.usize(len_range)).map(|_| rng.lowercase()).collect::<String>()
        };
        match self {
            Self::Word => generate_letters(2..=12),
            Self::Number => zipf_rank.to_string(),
            Self::UserId => format!("u{}", rng.u32(10_000_000..10_100_000)),
            Self::Url => format!("https://example.com/{}", generate_letters(20..=60)),
        }
    }

    /// Returns `RECORD_COUNT` keys, separated by spaces, with 12 on each line.
    pub fn generate_text(self) -> Buffer {
        let (mut rng, mut text) = (Rng::with_seed(1), Buffer::default());
        for number in 1..=RECORD_COUNT {
            text.append(self.generate(&mut rng).as_bytes());
            text.push(if number % 12 == 0 { b'\n' } else { b' ' });
        }
        text
    }
}

/// Returns the keys in a result of [`KeyKind::generate_text`].
pub fn split_keys(text: &[u8]) -> Vec<&[u8]> {
    mr_core::words(text).collect()
}

/// Returns `RECORD_COUNT` lines, each the result of `format_row(user, product, page)`.
pub fn generate_rows(format_row: impl Fn(&str, &str, &str) -> String) -> String {
    let mut rng = Rng::with_seed(1);
    let generate_row = |_| {
        let [user, product, page] =
            [KeyKind::UserId, KeyKind::Number, KeyKind::Word].map(|kind| kind.generate(&mut rng));
        format_row(&user, &product, &page) + "\n"
    };
    (0..RECORD_COUNT).map(generate_row).collect()
}
