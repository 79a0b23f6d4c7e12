//! Microbenchmarks of the per-record code. Arguments filter them by name.

mod data;
mod key_codec;
mod scanners;
mod shuffle;

fn main() {
    divan::Divan::default().config_with_args().run_benches();
}
