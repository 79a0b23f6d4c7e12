//! The grammar of filters.

use mr_core::ErrorKind;
use mr_core::format::Filter;
use proptest::prelude::*;

use crate::driver::{Input, assert_contains, create_seeded_config};

#[test]
fn sql_predicates_follow_three_valued_logic() {
    let text = "city,n,limit\nOslo,1,5\nLima,20,5\nRome,3,\n,4,1\n";
    for (filter, expected) in [
        ("city = 'Oslo' or n > 10", "1 20"),
        ("not (city = 'Oslo' or n > 10)", "3"),
        ("city in ('Oslo', 'Rome') and n between 2 and 3", "3"),
        ("city not in ('Oslo')", "20 3"),
        ("n not between 2 and 10 and not not n = 1 or city is null", "1 4"),
        ("city like '_o%'", "3"),
        ("city ilike '%O'", "1"),
        ("n > limit", "20 4"),
        ("not n > limit", "1"),
        ("4 <= n", "20 4"),
        ("4 between n and limit", "1"),
        ("5 in (n, limit)", "1 20"),
        ("n in (3.0,limit,2e1)", "20 3"),
    ] {
        let rows = Input::csv(text).columns(&["n"]).filter(filter).rows();
        assert_eq!(rows.join(" "), expected, "{filter}");
    }
}

#[test]
fn any_word_names_a_column_without_quotes() {
    let keywords = "limit order date not and or in is null true like select case interval";
    let others = "3 1e3 nan 1st unit-price a,b #id --x a/*b $x @y a.b a[0] 50% größe";
    for name in keywords.split(' ').chain(others.split(' ')) {
        for test in ["=-1", " > 'a'", " is null", " is not null", " in (1,2)", " like 'a'"] {
            // These are negations of a test of the column `in` or `like`.
            if name == "not" && (test.contains(" in") || test.contains("like")) {
                continue;
            }
            let parsed = format!("{name}{test} and {name}{test}").parse::<Filter>();
            let expected =
                format!("`{name}`{test} and \"{name}\"{test}").parse::<Filter>().unwrap();
            assert_eq!(parsed.ok().as_ref(), Some(&expected), "{name}{test}");
            assert_eq!(expected.conditions()[1].column(), name);
        }
    }
}

#[test]
fn a_syntax_error_names_the_expected_token() {
    for (filter, message) in [
        ("", "a column's name"),
        ("a = 2027-01-02", "'single quotes', found: 2027-01-02"),
        ("a = 1,5", "a number"),
        ("a = null", "is null"),
        ("a in (1, null)", "is null"),
        ("a = 'x", "a closing quote"),
        ("home city = 1", "name with spaces"),
        ("a + 1 > 2", "arithmetic"),
        ("lower(a) = 'x'", "functions are not supported: lower"),
        ("a in (select b from c)", "found: b"),
        ("a is distinct from b", "null, true or false"),
        ("(a = 1", "the end of the filter"),
        ("a = 1 = 2", "and, or"),
        ("(b = 1) = a", "a nested condition"),
        ("a like b", "'single quotes'"),
        ("a like 'x!' escape '!'", "ends in its escape"),
        ("a > date '01/02/2027'", "a date such as"),
        ("1 = \"2\"", "may be a number or a column"),
        ("'a' = 'a'", "expected a column"),
    ] {
        let error = filter.parse::<Filter>().unwrap_err();
        assert_eq!(*error.kind(), ErrorKind::Usage);
        assert_contains(error, message);
    }
}

#[test]
fn long_filters_work_and_deep_filters_are_refused() {
    let input = |filter: &str| Input::csv("n\n-1\n7.0\n").filter(filter).read_with_split_size(99);
    let numbers: Vec<_> = (0..10_000).map(|number| number.to_string()).collect();
    for filter in
        [format!("n in ({})", numbers.join(",")), format!("n = {}", numbers.join(" or n = "))]
    {
        assert_eq!(input(&filter).unwrap().rows, ["7.0"]);
        assert!(format!("{filter} or").parse::<Filter>().is_err());
    }
    for unit in
        ["(", "not ", "n = 1 or (", "n in (", "n = (", "n between 1 and (", "n = ", "n is null "]
    {
        assert!(unit.repeat(20_000).parse::<Filter>().is_err(), "{unit}");
    }
    assert!(format!("n in {}", "(".repeat(20_000)).parse::<Filter>().is_err());
    assert!(
        format!("{}n = 1{}", "(".repeat(60), " or n = 2)".repeat(60)).parse::<Filter>().is_ok()
    );
    let nest = |depth| "n = 1 or n = 2 and (".repeat(depth) + "n in (3)" + &")".repeat(depth);
    let deepest = (1..).map_while(|depth| nest(depth).parse::<Filter>().ok()).last().unwrap();
    let stored = serde_json::to_string(&deepest).unwrap();
    assert_eq!(serde_json::from_str::<Filter>(&stored).unwrap(), deepest);
}

#[test]
fn like_escapes_wildcards_and_ilike_folds_case() {
    let input = |filter| Input::csv("s\n50%\n50x\na\\b\nÄRGER\n").filter(filter).rows();
    assert_eq!(input("s like '%!%' escape '!'"), ["50%"]);
    assert_eq!(input("s like '%\\%'"), ["a\\b"]);
    assert_eq!(input("s ilike 'ärg_r'"), ["ÄRGER"]);
}

/// Matches a `like` pattern by backtracking.
pub fn match_like(pattern: &[char], text: &[char]) -> bool {
    match (pattern, text) {
        ([], _) => text.is_empty(),
        (['%', rest @ ..], _) => (0..=text.len()).any(|start| match_like(rest, &text[start..])),
        ([expected, rest @ ..], [first, tail @ ..]) => {
            (*expected == '_' || expected == first) && match_like(rest, tail)
        }
        _ => false,
    }
}

proptest! {
    #![proptest_config(create_seeded_config(2000))]

    #[test]
    fn like_agrees_with_backtracking(pattern in "[a€%%_]{0,6}", text in "[aé€😀]{0,5}") {
        let filter: Filter = format!("s like '{pattern}'").parse().unwrap();
        let expected = match_like(&Vec::from_iter(pattern.chars()), &Vec::from_iter(text.chars()));
        let actual = filter.conditions()[0].evaluate(|_| mr_core::Field::text(text.as_bytes()));
        prop_assert_eq!(actual.unwrap(), expected);
    }

    #[test]
    fn any_token_sequence_is_a_filter_or_a_usage_error(
        text in "(a |1 |'x' |not |and |or |in |is |null |true |between |like |escape |date |[(),=<] ){1,8}",
    ) {
        match text.parse::<Filter>() {
            Ok(filter) => prop_assert!(filter.conditions().iter().all(|it| !it.column().is_empty())),
            Err(error) => prop_assert_eq!(error.kind(), &ErrorKind::Usage),
        }
    }
}
