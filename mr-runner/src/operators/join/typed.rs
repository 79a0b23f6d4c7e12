//! Joins of a user's own record types.

use std::fmt::Debug;

use mr_core::{Buffer, Output, Record, Result, Row, Shape, Task, key, value, with_record};
use serde::{Deserialize, Serialize};

use super::default_row::write_records;
use super::sample::Sample;
use super::{Join, Keys, RawJoiner};
use crate::driver::Driver;
use crate::plan::input::Input;
use crate::plan::record_type::RecordType;

/// The record types and keys of a [`Join`], and the function that writes each joined pair.
///
/// ```no_run
/// use mr_runner::{How, Join, Joiner, Output, Result, Run};
/// use serde::{Deserialize, Serialize};
///
/// #[derive(Serialize, Deserialize)]
/// struct Order<'a> {
///     customer: Option<&'a str>,
///     cents: i64,
/// }
///
/// #[derive(Serialize, Deserialize)]
/// struct Customer<'a> {
///     id: &'a str,
///     city: &'a str,
/// }
///
/// #[derive(Clone)]
/// struct CentsByCity;
///
/// impl Joiner for CentsByCity {
///     type Left<'a> = Order<'a>;
///     type Right<'a> = Customer<'a>;
///     type Key<'a> = &'a str;
///
///     fn left_key<'a>(&self, order: &'a Order) -> Option<&'a str> {
///         order.customer
///     }
///
///     fn right_key<'a>(&self, customer: &'a Customer) -> Option<&'a str> {
///         Some(customer.id)
///     }
///
///     fn join(&mut self, order: Option<Order>, of: Option<Customer>, out: &mut Output) -> Result {
///         out.write(&(of.map(|it| it.city), order.map(|it| it.cents)))
///     }
/// }
///
/// fn cents_by_city(run: &Run) -> Result {
///     let (orders, customers) = (run.input(["orders"])?, run.input(["customers.csv"])?);
///     let join = Join::new(CentsByCity, orders, customers).how(How::Left);
///     join.columns(["city", "cents"]).run(run).map(drop)
/// }
/// ```
pub trait Joiner: Clone + Send {
    /// A record of the left input. It is shuffled or cached as a value, so it must read back as
    /// it is written: derive both traits.
    type Left<'a>: Serialize + Deserialize<'a>;
    /// A record of the right input, likewise.
    type Right<'a>: Serialize + Deserialize<'a>;
    /// What both are joined on; a tuple for several columns.
    type Key<'a>: Serialize + Deserialize<'a> + Debug;

    /// The key of a left record. `None` is NULL, which matches nothing.
    fn left_key<'a>(&self, left: &'a Self::Left<'_>) -> Option<Self::Key<'a>>;

    /// The key of a right record.
    fn right_key<'a>(&self, right: &'a Self::Right<'_>) -> Option<Self::Key<'a>>;

    /// Called once in each task that may call [`join`](Self::join), before its first row. Other
    /// tasks only extract keys, so a key must not depend on it.
    fn start(&mut self, _task: &Task) -> Result {
        Ok(())
    }

    /// Called for each row of the result, in no promised order. A side without a match is `None`,
    /// as is the right side of a semi join.
    ///
    /// The default writes the fields of both structs, with NULLs for a side that is `None`. A right
    /// field with the name of a left one gets the suffix `_right`. A semi or anti join writes the
    /// left fields only.
    fn join(
        &mut self,
        left: Option<Self::Left<'_>>,
        right: Option<Self::Right<'_>>,
        out: &mut Output,
    ) -> Result {
        write_records(left, right, out)
    }

    /// Called once in each task that called [`start`](Self::start), after its last row.
    fn finish(&mut self, _out: &mut Output) -> Result {
        Ok(())
    }
}

/// Adapts a [`Joiner`] to [`RawJoiner`].
#[derive(Clone)]
pub struct Typed<J> {
    pub(super) joiner: J,
    /// The encoders of the left and the right records.
    encoders: [value::Encoder; 2],
}

impl<J: Joiner> Join<Typed<J>> {
    /// An inner join of two inputs.
    pub fn new(joiner: J, left: Input, right: Input) -> Self {
        let encoders = [
            value::Encoder::new::<J::Left<'_>>(|it| value::decode::<J::Left<'_>>(it).is_ok()),
            value::Encoder::new::<J::Right<'_>>(|it| value::decode::<J::Right<'_>>(it).is_ok()),
        ];
        Self::raw(Typed { joiner, encoders }, [left, right])
    }

    /// Names a hot key, so that no sample is taken. The larger side's rows with this key are
    /// spread over all reducers.
    pub fn hot(self, key: J::Key<'_>) -> Result<Self> {
        let mut encoded = Buffer::default();
        key::encode(&key, &mut encoded)?;
        Ok(self.hot_encoded(&encoded, None))
    }
}

impl<J: RawJoiner> Join<J> {
    /// Runs the sampling job on the input at index `input`.
    pub(crate) fn sample_input(&self, driver: &Driver, input: usize, full: bool) -> Result<Sample> {
        let missing = || mr_core::Error::new(format!("the join has no input {input}"));
        Sample::collect(
            driver,
            self.inputs.get(input).ok_or_else(missing)?,
            &self.joiner,
            input,
            full,
        )
    }
}

#[inline(always)]
fn encode_record(
    encoder: &mut value::Encoder,
    record: &impl Serialize,
    record_key: Option<impl Serialize>,
    key: &mut Buffer,
    value: Option<&mut Buffer>,
) -> Result<bool> {
    value.map(|value| encoder.encode(record, value)).transpose()?;
    Ok(record_key.map(|record_key| key::encode(&record_key, key)).transpose()?.is_some())
}

impl<J: Joiner> Keys for Typed<J> {
    fn shape(&self, input: usize) -> Shape {
        if input == 0 { J::Left::shape() } else { J::Right::shape() }
    }

    #[expect(clippy::redundant_closure, reason = "it must be generic over the lifetime")]
    fn get_record_type(&self, input: usize) -> Option<RecordType> {
        Some(match input {
            0 => RecordType::new::<J::Left<'_>>(|row| J::Left::check_row(row)),
            _ => RecordType::new::<J::Right<'_>>(|row| J::Right::check_row(row)),
        })
    }

    #[inline(always)]
    fn split(
        &mut self,
        input: usize,
        row: Row,
        key: &mut Buffer,
        value: Option<&mut Buffer>,
    ) -> Result<bool> {
        let Self { joiner, encoders: [left_encoder, right_encoder] } = self;
        if input == 0 {
            with_record(
                row,
                #[inline(always)]
                |left| encode_record(left_encoder, left, joiner.left_key(left), key, value),
            )
        } else {
            with_record(
                row,
                #[inline(always)]
                |right| encode_record(right_encoder, right, joiner.right_key(right), key, value),
            )
        }
    }

    fn describe(&self, encoded: &[u8]) -> String {
        match key::decode::<J::Key<'_>>(encoded, &mut vec![0; encoded.len()]) {
            Ok(key) => format!("{key:?}"),
            Err(_) => encoded.escape_ascii().to_string(),
        }
    }
}

impl<J: Joiner> RawJoiner for Typed<J> {
    fn start(&mut self, task: &Task) -> Result {
        self.joiner.start(task)
    }

    #[inline(always)]
    fn join(&mut self, values: &[Option<&[u8]>], out: &mut Output) -> Result {
        decode_records::<J>(
            values,
            #[inline(always)]
            |left, right| self.joiner.join(left, right, out),
        )
    }

    fn finish(&mut self, out: &mut Output) -> Result {
        self.joiner.finish(out)
    }
}

/// Decodes the left and the right record of a row, and passes them to `consume`.
#[inline(always)]
pub(super) fn decode_records<'a, J: Joiner>(
    values: &[Option<&'a [u8]>],
    consume: impl FnOnce(Option<J::Left<'a>>, Option<J::Right<'a>>) -> Result,
) -> Result {
    let (left, right) = (values[0], values[1]);
    let records = (left.and_then(value::decode_flat), right.and_then(value::decode_flat));
    if records.0.is_some() == left.is_some() && records.1.is_some() == right.is_some() {
        return consume(records.0, records.1);
    }
    decode_generic_records::<J>(left, right, consume)
}

#[inline(never)]
fn decode_generic_records<'a, J: Joiner>(
    left: Option<&'a [u8]>,
    right: Option<&'a [u8]>,
    consume: impl FnOnce(Option<J::Left<'a>>, Option<J::Right<'a>>) -> Result,
) -> Result {
    consume(left.map(value::decode).transpose()?, right.map(value::decode).transpose()?)
}
