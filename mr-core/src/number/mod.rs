//! Numbers as text: the grammar, its fast paths, exact decimals, and formatting.
//!
//! | Module | Contents |
//! |---|---|
//! | `grammar` | The syntax of a number, exact comparison, and conversion to integers and floats |
//! | `integer` | SIMD fast paths for numbers of up to 16 bytes |
//! | `decimal`, `parse`, `serialization` | [`Decimal`]: arithmetic, parsing, and serde |
//! | `format` | Integers and decimals to text |

pub(crate) mod decimal;
pub(crate) mod format;
pub(crate) mod grammar;
pub(crate) mod integer;
pub(crate) mod parse;
pub(crate) mod serialization;
