//! Closures as mappers, reducers and joiners, alone and together with trait implementations.

use std::fmt::Debug;

use mr_runner::testing::Test;
use mr_runner::{
    Desc, Emit, Error, How, Job, Join, Mapper, Output, Reducer, Result, Row, Values, chain_fn,
    join_fn, map_fn, reduce_fn, signature, words,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Game {
    player: String,
    score: u32,
}

fn create_games() -> Test {
    Test::new().file("games.csv", "player,score\nann,7\nbob,3\nann,90\nann,12\n")
}

#[derive(Clone)]
struct SumByPlayer;

impl Mapper for SumByPlayer {
    type In<'a> = (&'a str, u32);
    type Key<'a> = &'a str;
    type Value<'a> = u32;

    fn map(&mut self, (player, score): Self::In<'_>, out: &mut impl Emit<Self>) -> Result {
        out.emit(player, score)
    }
}

impl Reducer for SumByPlayer {
    type Key<'a> = &'a str;
    type Value<'a> = u32;

    fn reduce(&mut self, player: &str, scores: Values<Self>, out: &mut Output) -> Result {
        out.write(&(player, scores.sum::<u32>()))
    }
}

#[test]
fn closures_mix_with_trait_implementations() -> Result {
    let inferred = map_fn(|game: &Game, out| out.emit(game.player.as_str(), game.score));
    let explicit = signature!((&str, u32) => &str, u32).map_fn(|row, out| out.emit(row.0, row.1));
    let outcome = create_games().check_job(|run, inputs| {
        let games = run.input(inputs.paths)?;
        let job = Job::new(SumByPlayer).map(games.clone(), inferred.clone());
        job.map(games, explicit.clone()).run(run)
    })?;
    assert_eq!(outcome.lines()?, ["ann,218", "bob,6"]);

    let best = reduce_fn(|player: &str, scores, out| out.write(&(player, scores.max())));
    assert_eq!(create_games().check(SumByPlayer, best)?.lines()?, ["ann,90", "bob,3"]);
    Ok(())
}

#[test]
fn a_closure_borrows_its_environment_and_rejects_records() -> Result {
    let excluded = ["bob".to_owned()];
    let filter = map_fn(|game: &Game, out| {
        if excluded.contains(&game.player) {
            return Err(Error::bad_record("the player is excluded"));
        }
        out.count("games", 1);
        out.emit(&out.position().offset, game.score)
    });
    let error = create_games().map(filter.clone()).unwrap_err().to_string();
    assert!(error.contains("games.csv, line 3: the player is excluded"), "{error}");

    let outcome = create_games().configure(|options| options.max_bad_records = 1).map(filter)?;
    assert_eq!(outcome.rows::<(u64, u32)>()?, [(13, 7), (25, 90), (32, 12)]);
    assert_eq!(outcome.counter("games"), 3);
    Ok(())
}

#[test]
fn a_signature_sorts_borrowed_values() -> Result {
    let by_length = signature!(Row => usize, Desc<&[u8]>)
        .map_fn(|row, out| out.emit(row.field(0).bytes.len(), Desc(row.field(1).bytes)));
    let last = signature!(usize, Desc<&[u8]>).sort_values().reduce_fn(|len, mut scores, out| {
        out.write(&(len, scores.next().map(|it| String::from_utf8_lossy(it.0))))
    });
    assert_eq!(create_games().check(by_length, last)?.lines()?, ["3,90"]);
    Ok(())
}

#[test]
fn chained_closures_count_word_frequencies() -> Result {
    let outcome = Test::new().file("a.txt", "a b\nc a\nd a\n").check_job(|run, inputs| {
        let split = map_fn(|line: &str, out| words(line).try_for_each(|word| out.emit(word, ())));
        let by_count = chain_fn(|word: &str, uses, out| out.emit(&uses.count(), word.to_owned()));
        let list = reduce_fn(|count: &usize, words, out| {
            let mut words: Vec<String> = words.collect();
            words.sort();
            out.write(&(count, words.join(" ")))
        });
        Job::chain(by_count).map(run.input(inputs.paths)?, split).reduce(list).run(run)
    })?;
    assert_eq!(outcome.lines()?, ["1,b c d", "3,a"]);
    Ok(())
}

#[test]
fn a_closure_fills_a_cached_table() -> Result {
    let outcome = create_games().check_job(|run, inputs| {
        let games = run.input(inputs.paths)?;
        let by_player = map_fn(|game: &Game, out| out.emit(&*game.player, game.score));
        let scores = run.cache_table("scores", games.clone(), by_player)?;
        let add_first =
            map_fn(|game: &Game, out| out.emit(&game.score, scores.first(&game.player)?));
        Job::map_only().map(games, add_first).run(run)
    })?;
    assert_eq!(outcome.lines()?, ["12,7", "3,3", "7,7", "90,7"]);
    Ok(())
}

#[test]
fn key_functions_join_owned_records() -> Result {
    #[derive(Serialize, Deserialize)]
    struct Prize {
        points: u32,
        prize: String,
    }

    let test = create_games().file("prizes.csv", "points,prize\n90,gold\n3,tin\n5,lead\n");
    let outcome = test.check_job(|run, inputs| {
        let keys = join_fn(|game: &Game| Some(game.score), |prize: &Prize| Some(prize.points));
        let join = Join::new(keys, run.input(&inputs.paths[0])?, run.input(&inputs.paths[1])?);
        let by_player = map_fn(|(game, prize): &(Option<Game>, Option<Prize>), out| {
            game.iter().try_for_each(|game| out.emit(&*game.player, u32::from(prize.is_some())))
        });
        join.how(How::Left).map(by_player).reduce(SumByPlayer).run(run)
    })?;
    assert_eq!(outcome.lines()?, ["ann,1", "bob,1"]);
    Ok(())
}

/// Keeps `row` in one step, and asserts that `Input::read` and a mapper read it as the same type.
fn assert_round_trip<T>(row: T) -> Result
where
    T: Serialize + DeserializeOwned + Clone + PartialEq + Debug + Send + Sync + 'static,
{
    let outcome = create_games().run(|run, inputs| {
        let write = map_fn(|_: &Game, out| out.emit(&(), row.clone()));
        let kept = Job::map_only().map(run.input(inputs.paths)?, write).keep(run)?;
        assert_eq!(kept.rows.read::<T>()?[0], row);
        let compare = map_fn(|actual: &T, out| out.emit(&(), *actual == row));
        Job::map_only().map(kept.rows, compare).run(run)
    })?;
    assert_eq!(outcome.lines()?, ["true"; 4]);
    Ok(())
}

#[test]
fn nested_tuples_read_back_as_they_were_written() -> Result {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Visit {
        depth: u32,
        path: Vec<u32>,
    }
    assert_round_trip(((1_u32, "a".to_owned()), Some((2_u32, 3_u32))))?;
    assert_round_trip((7_u64, Visit { depth: 1, path: vec![2, 3] }))
}

#[test]
fn a_cogroup_feeds_a_further_shuffle() -> Result {
    let test = create_games().file("teams.csv", "player,team\nann,red\nbob,red\ncy,blue\n");
    let outcome = test.check_job(|run, inputs| {
        let teams = map_fn(|row: &(String, String), out| out.emit(row.0.as_str(), row.1.clone()));
        let best = chain_fn(|_: &str, values, out| {
            let (mut teams, scores) = values.split::<String, u32>();
            let team = teams.next().expect("each player has a team");
            out.emit(team.as_str(), scores.max().unwrap_or(0))
        });
        Job::chain(best)
            .map_right(run.input(&inputs.paths[0])?, SumByPlayer)
            .map_left(run.input(&inputs.paths[1])?, teams)
            .reduce(SumByPlayer)
            .run(run)
    })?;
    assert_eq!(outcome.lines()?, ["blue,0", "red,93"]);
    Ok(())
}

#[test]
fn a_job_of_closures_is_named_by_its_source_location() {
    let fail = map_fn(|game: &Game, out| {
        out.emit(game.player.as_str(), game.score).and(Err(Error::new("the mapper failed")))
    });
    let count = reduce_fn(|_: &str, scores, out| out.write(&scores.sum::<u32>()));
    let forward = chain_fn(|player: &str, scores, out| out.emit(player, scores.sum::<u32>()));
    for job_index in 0..3 {
        // The line of the match arm for `job_index`.
        let line = line!() + 5 + job_index;
        let result = create_games().run(|run, inputs| {
            let (input, fail) = (run.input(inputs.paths)?, fail.clone());
            let (count, forward) = (count.clone(), forward.clone());
            match job_index {
                0 => Job::map_only().map(input, fail).run(run),
                1 => Job::new(count).map(input, fail).run(run),
                _ => Job::chain(forward).map(input, fail).reduce(count).run(run),
            }
        });
        let message = result.unwrap_err().to_string();
        assert!(message.contains(&format!("closures.rs:{line}")), "{message}");
    }
}

#[test]
fn rows_that_bypass_a_kept_shuffle_are_an_error() {
    let result = create_games().run(|run, inputs| {
        let log_and_emit = map_fn(|game: &Game, out| {
            out.output().write(game)?;
            out.emit(&*game.player, game.score)
        });
        let scores = run.partition(run.input(inputs.paths)?, log_and_emit)?;
        Job::new(SumByPlayer).merge(&scores).run(run)
    });
    let error = result.unwrap_err().to_string();
    assert!(error.contains("it wrote rows to `Emit::output`"), "{error}");
}
