//! One table in every format, for comparing jobs with oracles under many plans.

use serde_json::json;

use crate::support::TestDirectory;

pub struct Sale {
    pub id: u64,
    pub city: Option<&'static str>,
    pub user: u64,
    pub amount: Option<i64>,
    pub time: u64,
}

/// A city as a field of CSV.
pub fn format_city(city: Option<&str>) -> String {
    match city.unwrap_or_default() {
        city if city.contains([',', '"']) => format!("\"{}\"", city.replace('"', "\"\"")),
        city => city.to_owned(),
    }
}

/// A number as a field of CSV.
pub fn format_optional(number: Option<impl ToString>) -> String {
    number.map_or_default(|number| number.to_string())
}

impl Sale {
    pub const HEADER: &str = "id,city,user,amount,time\n";

    pub fn to_csv(&self) -> String {
        let Self { id, city, user, amount, time } = *self;
        format!("{id},{},{user},{},{time}\n", format_city(city), format_optional(amount))
    }

    fn to_json(&self) -> String {
        let Self { id, city, user, amount, time } = *self;
        let (city, amount) = (json!(city), json!(amount));
        format!(r#"{{"id":{id},"city":{city},"user":{user},"amount":{amount},"time":{time}}}"#)
            + "\n"
    }
}

pub fn generate_sales() -> Vec<Sale> {
    const CITIES: [&str; 6] = ["Oslo", "oslo", "Bergen", "Mo, Rana", "\"Å\"", "Nowhere"];
    let mut state = 1_u64;
    let mut below = |limit: u64| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) % limit
    };
    let sale = |id| {
        let city = CITIES.get(below(7) as usize).copied();
        let amount = (below(5) > 0 && city != Some("Nowhere")).then(|| below(60) as i64 - 20);
        Sale { id, city, user: below(12), amount, time: 1_700_000_000 + below(400) * 10 }
    };
    (0..300).map(sale).collect()
}

/// Runs `mr COMMAND` on the sales in each format under several plans, and passes `check` its
/// CSV and its arguments.
pub fn run_under_every_plan(command: &str, check: impl Fn(&str, &str)) {
    let (directory, sales) = (TestDirectory::new(), generate_sales());
    for (index, third) in sales.chunks(100).enumerate() {
        let rows: String = third.iter().map(Sale::to_csv).collect();
        directory.write(&format!("csv/{index}.csv"), Sale::HEADER.to_owned() + &rows);
        directory.write(
            &format!("jsonl/{index}.jsonl"),
            third.iter().map(Sale::to_json).collect::<String>(),
        );
    }
    let mut formats = vec!["csv", "jsonl", "records"];
    formats.extend(cfg!(feature = "parquet").then_some("parquet"));
    for format in &formats[2..] {
        directory
            .run(&format!("select jsonl --output-format {format} --max-file-rows 120 -o {format}"));
    }
    let plans = ["", "--split-size 997 --reducers 7", "--split-size 2500 --reducers 2 --threads 1"];
    for (format, plan) in formats.iter().flat_map(|format| plans.map(|plan| (format, plan))) {
        let arguments = format!("{command} {format} {plan} --output-format csv");
        check(&directory.run(&arguments), &arguments);
    }
}
