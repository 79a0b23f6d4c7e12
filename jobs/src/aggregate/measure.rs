//! The aggregate functions of `mr aggregate`, and their command-line flags.

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use mr_runner::{Column, Decimal, Type};

use super::quantile::MAX_QUANTILE_SCALE;

/// One column of an aggregate's result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Measure {
    /// The number of rows.
    Count,
    /// An aggregate function of the named column's non-NULL values.
    Of(Function, String),
}

/// An aggregate function of one column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    /// The exact sum.
    Sum,
    /// The minimum by value. Text is parsed as a number.
    Min,
    /// The maximum by value. Text is parsed as a number.
    Max,
    /// The minimum string in byte order.
    MinText,
    /// The maximum string in byte order.
    MaxText,
    /// The exact sum divided by the non-NULL count, as a float.
    Mean,
    /// The exact number of distinct values.
    Distinct,
    /// The exact quantile from 0 to 1, as a float. It is interpolated linearly between two values.
    Quantile(Decimal),
}

impl Measure {
    /// The name of the input column; `None` for [`Measure::Count`].
    pub(super) fn input_column(&self) -> Option<&String> {
        if let Self::Of(_, name) = self { Some(name) } else { None }
    }

    /// Whether the result depends on how the input column's values are compared.
    pub(super) fn compares_values(&self) -> bool {
        matches!(
            self,
            Self::Of(Function::Min | Function::Max | Function::Distinct | Function::Quantile(_), _)
        )
    }

    /// The output column, for the column `input`. [`Measure::Count`] ignores that.
    pub(super) fn to_output_column(&self, input: &Column) -> Column {
        let Self::Of(function, name) = self else { return Column::new("count", Type::Int(64)) };
        let (prefix, data_type) = match (function, input.data_type) {
            (Function::Sum, Type::Decimal { scale, .. }) => {
                ("sum", Type::Decimal { precision: 38, scale })
            }
            (Function::Sum, Type::Float(_)) => ("sum", Type::Float(64)),
            (Function::Sum, _) => ("sum", Type::Any),
            (Function::Min | Function::MinText, _) => ("min", input.data_type),
            (Function::Max | Function::MaxText, _) => ("max", input.data_type),
            (Function::Mean, _) => ("mean", Type::Float(64)),
            (Function::Distinct, _) => ("distinct", Type::Int(64)),
            (Function::Quantile(quantile), _) => {
                let name = format!("p{}_{name}", format_percentage(*quantile));
                return Column::new(name, Type::Float(64));
            }
        };
        let name = format!("{prefix}_{name}");
        match prefix {
            // An extremum also keeps what a `Type` does not say, such as the time zone.
            "min" | "max" => Column { name, ..input.clone() },
            _ => Column::new(name, data_type),
        }
    }
}

/// Formats `100 * quantile` without trailing zeros.
fn format_percentage(quantile: Decimal) -> String {
    let (mut units, mut scale) = quantile.to_units().unwrap_or_default();
    while scale < 2 {
        (units, scale) = (10 * units, scale + 1);
    }
    while scale > 2 && units % 10 == 0 {
        (units, scale) = (units / 10, scale - 1);
    }
    Decimal::from_units(units, scale - 2).to_string()
}

/// Fails unless `quantile` is from 0 to 1.
pub(super) fn check_quantile(quantile: Decimal) -> Result<Decimal, String> {
    let has_few_places = quantile.to_units().is_some_and(|(_, scale)| scale <= MAX_QUANTILE_SCALE);
    match has_few_places && (Decimal::from(0)..=Decimal::from(1)).contains(&quantile) {
        true => Ok(quantile),
        false => Err(format!(
            "the quantile {quantile} must be from 0 to 1, with at most {MAX_QUANTILE_SCALE} decimal places"
        )),
    }
}

/// Parses `COL:Q`.
fn parse_quantile(text: &str) -> Result<Measure, String> {
    let parse =
        |(column, number): (_, &str)| Some((column, Decimal::parse(number.as_bytes()).ok()?));
    let (column, quantile) =
        text.rsplit_once(':').and_then(parse).ok_or("expected COL:Q, such as amount:0.5")?;
    Ok(Measure::Of(Function::Quantile(check_quantile(quantile)?), column.to_owned()))
}

/// Measures in the order of the output's columns, which is that of their flags.
#[derive(Clone, Debug, Default)]
pub struct Measures(pub Vec<Measure>);

/// Each flag's name, function, function with `:text`, and help.
const FLAGS: [(&str, Function, Option<Function>, &str); 5] = [
    ("sum", Function::Sum, None, "The exact sum of a column"),
    ("min", Function::Min, Some(Function::MinText), "The least value, or text with COL:text"),
    ("max", Function::Max, Some(Function::MaxText), "The greatest value, or text with COL:text"),
    ("mean", Function::Mean, None, "The mean of a column"),
    ("distinct", Function::Distinct, None, "The exact number of different values in a column"),
];

impl Args for Measures {
    fn augment_args(command: Command) -> Command {
        let count = Arg::new("count").long("count").action(ArgAction::SetTrue);
        let create_flag = |name| Arg::new(name).long(name).action(ArgAction::Append);
        let quantile = create_flag("quantile").value_name("COL:Q").value_parser(parse_quantile);
        command
            .arg(count.help("The number of rows"))
            .args(FLAGS.map(|(name, _, _, help)| create_flag(name).value_name("COL").help(help)))
            .arg(quantile.help("The exact, interpolated quantile Q of a column: 0.5 is the median"))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Measures {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut indexed_measures = Vec::new();
        if matches.get_flag("count") {
            indexed_measures.extend(
                matches.index_of("count").map(|argument_index| (argument_index, Measure::Count)),
            );
        }
        for (name, function, text_function, _) in FLAGS {
            let argument_indices = matches.indices_of(name).into_iter().flatten();
            for (argument_index, column) in
                argument_indices.zip(matches.get_many::<String>(name).into_iter().flatten())
            {
                let (function, column) =
                    text_function.zip(column.strip_suffix(":text")).unwrap_or((function, column));
                indexed_measures.push((argument_index, Measure::Of(function, column.to_owned())));
            }
        }
        let quantiles = matches.get_many::<Measure>("quantile").into_iter().flatten().cloned();
        indexed_measures
            .extend(matches.indices_of("quantile").into_iter().flatten().zip(quantiles));
        indexed_measures.sort_by_key(|(argument_index, _)| *argument_index);
        Ok(Self(indexed_measures.into_iter().map(|(_, measure)| measure).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
