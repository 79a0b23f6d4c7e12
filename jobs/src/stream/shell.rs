//! Finds the pipelines and the words of a POSIX shell command, and rewrites each pipeline so that
//! a failure of any of its commands is the pipeline's exit status.
//!
//! `set -o pipefail` cannot do this: older versions of dash lack it, it counts SIGPIPE as a failure,
//! and it reports only the last failure, so a SIGPIPE would hide an earlier one. Instead, pipeline
//! number 7, `a | b`, becomes:
//!
//! ```text
//! { { __mr_trap 7 && :; ( a ); } | b; __mr_status 7; }
//! ```

use std::ops::Range;

/// The environment variable with the path prefix of the files that store failed commands' statuses.
pub const STATUS_PATH_VARIABLE: &str = "MR_PIPELINE_STATUS";

/// Shell functions, on one line so that line numbers in error messages do not change. 141 is the
/// status after SIGPIPE. `__mr_trap` preserves `$?`, and its trap also runs under `set -e`.
const PRELUDE: &str = concat!(
    r#"__mr_trap() { set -- "$1" "$?"; trap "__mr_store $1 \$?" EXIT; return "$2"; }; "#,
    r#"__mr_store() { case $2 in 0|141) ;; *) echo "$2" >|"$MR_PIPELINE_STATUS-$1";; esac; }; "#,
    r#"__mr_status() { set -- "$MR_PIPELINE_STATUS-$1" "$?"; [ -s "$1" ] || return "$2"; "#,
    r#"IFS= read -r __mr_failure <"$1"; : >|"$1"; "#,
    r#"case $2 in 0|141) return "$__mr_failure";; *) return "$2";; esac; }; "#,
);

/// Bounds the parser's recursion.
const MAX_NESTING_DEPTH: usize = 200;
/// Commands whose arguments name files without reading them.
const NON_READING_COMMANDS: [&[u8]; 6] = [b"[", b"test", b"touch", b"rm", b"mkdir", b"tee"];

/// A parsed shell command.
pub struct Script<'t> {
    text: &'t str,
    /// For each pipeline of several commands, the byte range of each command.
    pipelines: Vec<Vec<Range<usize>>>,
    /// The words that may name a program or a file that is read, with their quotes.
    pub words: Vec<&'t str>,
}

impl<'t> Script<'t> {
    /// Parses `text`. After a syntax error it has no pipelines, and the shell reports the error.
    pub fn parse(text: &'t str) -> Self {
        let script = Self { text, pipelines: Vec::new(), words: Vec::new() };
        let mut parser = Parser { script, offset: 0, depth: 0, here_documents: Vec::new() };
        if parser.parse_list().is_none() || !parser.rest().is_empty() {
            parser.script.pipelines.clear();
        }
        parser.script
    }

    /// The command with its pipelines rewritten. It needs [`STATUS_PATH_VARIABLE`].
    pub fn rewrite_pipelines(&self) -> String {
        let mut insertions = Vec::new();
        for (index, commands) in self.pipelines.iter().enumerate() {
            let [upstream @ .., last] = &commands[..] else { continue };
            insertions.push((commands[0].start, "{ ".to_owned()));
            for command in upstream {
                insertions.push((command.start, format!("{{ __mr_trap {index} && :; ( ")));
                insertions.push((command.end, " ); }".to_owned()));
            }
            insertions.push((last.end, format!("; __mr_status {index}; }}")));
        }
        insertions.sort_by_key(|(offset, _)| *offset);
        let mut rewritten = if insertions.is_empty() { String::new() } else { PRELUDE.to_owned() };
        let mut copied = 0;
        for (offset, insertion) in insertions {
            rewritten.extend([&self.text[copied..offset], &insertion]);
            copied = offset;
        }
        rewritten + &self.text[copied..]
    }
}

/// A recursive-descent parser. Its methods return `None` on a syntax error.
struct Parser<'t> {
    script: Script<'t>,
    offset: usize,
    depth: usize,
    /// The delimiters of the here-documents that start after the next newline.
    here_documents: Vec<String>,
}

impl<'t> Parser<'t> {
    fn rest(&self) -> &'t [u8] {
        self.script.text.as_bytes().get(self.offset..).unwrap_or_default()
    }

    fn consume(&mut self, token: &str) -> bool {
        let is_next = self.rest().starts_with(token.as_bytes());
        self.offset += if is_next { token.len() } else { 0 };
        is_next
    }

    /// The text up to the next metacharacter, for comparison with reserved words.
    fn peek_word(&self) -> &'t [u8] {
        self.rest().split(is_metacharacter).next().unwrap_or_default()
    }

    fn consume_keyword(&mut self, keyword: &str) -> bool {
        self.peek_word() == keyword.as_bytes() && self.consume(keyword)
    }

    fn peek_line(&self) -> &'t [u8] {
        self.rest().split(|&byte| byte == b'\n').next().unwrap_or_default()
    }

    /// Skips blanks, line continuations and a comment.
    fn skip_blanks(&mut self) {
        while self.consume(" ") || self.consume("\t") || self.consume("\\\n") {}
        if self.consume("#") {
            self.offset += self.peek_line().len();
        }
    }

    /// Skips blanks and newlines, with the bodies of here-documents.
    fn skip_newlines(&mut self) {
        self.skip_blanks();
        while self.consume("\n") {
            for delimiter in std::mem::take(&mut self.here_documents) {
                while !self.rest().is_empty() {
                    let line = self.peek_line();
                    self.offset += line.len() + 1;
                    if line.trim_ascii_start() == delimiter.as_bytes() {
                        break;
                    }
                }
            }
            self.skip_blanks();
        }
    }

    /// Calls `parse` one nesting level deeper.
    fn descend(&mut self, parse: impl FnOnce(&mut Self) -> Option<()>) -> Option<()> {
        self.depth = Some(self.depth + 1).filter(|&depth| depth <= MAX_NESTING_DEPTH)?;
        parse(self)?;
        self.depth -= 1;
        Some(())
    }

    /// Parses pipelines up to the token that closes the enclosing command.
    fn parse_list(&mut self) -> Option<()> {
        loop {
            self.skip_newlines();
            if matches!(self.rest(), [] | [b')', ..] | [b';', b';' | b'&', ..])
                || matches!(self.peek_word(), b"}" | b"fi" | b"done" | b"esac")
            {
                return Some(());
            }
            let is_separator = [";", "&", "||"].iter().any(|token| self.consume(token))
                || ["then", "else", "elif", "do", "!"].iter().any(|it| self.consume_keyword(it));
            if !is_separator {
                self.descend(Self::parse_pipeline)?;
            }
        }
    }

    fn parse_list_until(&mut self, terminator: &str) -> Option<()> {
        self.parse_list()?;
        self.consume(terminator).then_some(())
    }

    fn parse_pipeline(&mut self) -> Option<()> {
        let mut commands = Vec::new();
        loop {
            let start = self.offset;
            commands.push(start..self.parse_command().filter(|&end| end > start)?);
            if self.rest().starts_with(b"||") || !self.consume("|") {
                break;
            }
            self.skip_newlines();
        }
        if commands.len() > 1 {
            self.script.pipelines.push(commands);
        }
        Some(())
    }

    /// Returns the offset of the command's end, which excludes trailing blanks and comments.
    fn parse_command(&mut self) -> Option<usize> {
        self.parse_compound_command()?;
        let reads_arguments = !NON_READING_COMMANDS.contains(&self.peek_word());
        loop {
            let end = self.offset;
            self.skip_blanks();
            // A reserved word may follow a compound command directly, as in `{ a; } done`.
            let follows_compound = self.script.text[..end].ends_with([')', '}'])
                && matches!(self.peek_word(), b"then" | b"do" | b"done" | b"fi" | b"}" | b"esac");
            match self.rest() {
                [] | [b'\n' | b';' | b'&' | b'|' | b')', ..] => return Some(end),
                _ if follows_compound => return Some(end),
                [b'<' | b'>', ..] => self.parse_redirection()?,
                [b'(', ..] => {
                    self.offset += 1;
                    self.skip_blanks();
                    if self.consume(")") {
                        // The body of a function definition.
                        self.skip_newlines();
                        self.descend(Self::parse_compound_command)?;
                    } else {
                        self.parse_list_until(")")?;
                    }
                }
                _ => {
                    let word = self.parse_word()?;
                    self.script.words.extend(reads_arguments.then_some(word));
                }
            }
        }
    }

    /// Consumes nothing if the next command is a simple one.
    fn parse_compound_command(&mut self) -> Option<()> {
        if self.consume("(") {
            self.parse_list_until(")")
        } else if self.consume_keyword("{") {
            self.parse_list_until("}")
        } else if self.consume_keyword("if") {
            self.parse_list_until("fi")
        } else if self.consume_keyword("while") || self.consume_keyword("until") {
            self.parse_list_until("done")
        } else if self.consume_keyword("for") {
            self.skip_blanks();
            self.parse_word()?;
            // `in WORDS` has the syntax of a simple command.
            self.parse_list_until("done")
        } else if self.consume_keyword("case") {
            self.parse_case()
        } else if self.consume_keyword("[[") {
            self.offset += memchr::memmem::find(self.rest(), b" ]]")? + 3;
            Some(())
        } else {
            Some(())
        }
    }

    fn parse_case(&mut self) -> Option<()> {
        self.skip_blanks();
        self.parse_word()?;
        self.skip_newlines();
        self.consume_keyword("in").then_some(())?;
        loop {
            self.skip_newlines();
            if self.consume_keyword("esac") {
                return Some(());
            }
            self.consume("(");
            while !self.consume(")") {
                self.consume("|");
                self.skip_blanks();
                self.parse_word()?;
                self.skip_blanks();
            }
            self.parse_list()?;
            _ = self.consume(";;") || self.consume(";&");
        }
    }

    fn parse_redirection(&mut self) -> Option<()> {
        let operators = ["<<<", "<<-", "<<", "<&", "<>", "<", ">>", ">&", ">|", ">"];
        let operator = operators.into_iter().find(|operator| self.consume(operator))?;
        self.skip_blanks();
        if self.consume("(") {
            // Process substitution, where /bin/sh is bash.
            return self.parse_list_until(")");
        }
        let target = self.parse_word()?;
        match operator {
            "<<" | "<<-" => self.here_documents.push(target.replace(['\'', '"', '\\'], "")),
            "<" => self.script.words.push(target),
            _ => {}
        }
        Some(())
    }

    fn parse_word(&mut self) -> Option<&'t str> {
        let start = self.offset;
        while self.rest().first().is_some_and(|byte| !is_metacharacter(byte)) {
            self.skip_word_part(false)?;
        }
        self.script.text.get(start..self.offset).filter(|word| !word.is_empty())
    }

    /// Skips one quoted string, substitution, escaped byte or plain byte.
    fn skip_word_part(&mut self, is_double_quoted: bool) -> Option<()> {
        if !is_double_quoted && self.consume("'") {
            self.offset += memchr::memchr(b'\'', self.rest())? + 1;
        } else if self.consume("\"") {
            self.skip_word_parts_until("\"", true)?;
        } else if self.consume("${") {
            self.skip_word_parts_until("}", is_double_quoted)?;
        } else if self.consume("$((") {
            let mut open_count = 2;
            self.offset += 1 + self.rest().iter().position(|&byte| {
                open_count += i32::from(byte == b'(') - i32::from(byte == b')');
                open_count == 0
            })?;
        } else if self.consume("$(") {
            self.parse_list_until(")")?;
        } else if self.consume("`") {
            while !self.consume("`") {
                self.skip_byte()?;
            }
        } else {
            self.skip_byte()?;
        }
        Some(())
    }

    fn skip_word_parts_until(&mut self, terminator: &str, is_double_quoted: bool) -> Option<()> {
        while !self.consume(terminator) {
            self.descend(|parser| parser.skip_word_part(is_double_quoted))?;
        }
        Some(())
    }

    /// Skips a byte, or a backslash and the byte that it escapes.
    fn skip_byte(&mut self) -> Option<()> {
        self.offset += match self.rest() {
            [] => return None,
            [b'\\', _, ..] => 2,
            _ => 1,
        };
        Some(())
    }
}

fn is_metacharacter(byte: &u8) -> bool {
    b" \t\n;&|<>()".contains(byte)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Returns the exit status and the standard output of the rewritten `command`.
    fn run_rewritten(shell: &str, command: &str) -> (i32, String) {
        let directory = tempfile::tempdir().unwrap();
        let output = Command::new(shell)
            .args(["-c", &Script::parse(command).rewrite_pipelines()])
            .env(STATUS_PATH_VARIABLE, directory.path().join("status"))
            .output()
            .unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
    }

    #[test]
    fn any_failure_but_sigpipe_fails_a_pipeline() {
        let cases = [
            ("false | cat", 1, ""),
            ("echo a|(cat;exit 3)|cat", 3, "a\n"),
            ("echo a | cat | (cat; exit 4)", 4, "a\n"),
            ("exit 5 | yes | head -n 1", 5, "y\n"),
            ("(exit 5 | yes) | head -n 1", 5, "y\n"),
            ("yes | cat | head -n 1 && echo next", 0, "y\nnext\n"),
            ("sh -c 'kill -s KILL $$' | cat", 137, ""),
            ("(false | cat)", 1, ""),
            ("{ false | cat; } | cat", 1, ""),
            ("x=$(exit 6 | cat)", 6, ""),
            ("f() { return 7 | cat; }; f", 7, ""),
            ("false | cat || echo handled", 0, "handled\n"),
            ("! false | cat", 0, ""),
            ("if false | cat; then echo a; else echo b; fi | cat", 0, "b\n"),
            ("for n in 1 0; do exit $n | cat; echo $?; done | cat", 0, "1\n0\n"),
            ("echo a | while read x; do (exit 8) done | cat", 8, ""),
            ("case b in a|b) false | cat;; (c) ;; esac | cat", 1, ""),
            ("set -e; (false; echo a) | cat; echo b", 1, ""),
            ("false; echo $? | cat", 0, "1\n"),
            (
                "echo 'a|b' \"c|'$(echo d | cat)\" e\\|f $((1|2)) ${x:-|} | cat",
                0,
                "a|b c|'d e|f 3 |\n",
            ),
            ("echo `echo a | cat` é 2>&1 >|/dev/stdout | cat # it's | false", 0, "a é\n"),
            ("false | # comment\n cat \\\n | cat\n", 1, ""),
            ("cat <<'END' | cat\nit's | a\nEND\nfalse | cat", 1, "it's | a\n"),
            ("echo 'a | cat", 2, ""),
        ];
        let shells = ["/bin/sh", "/bin/bash"];
        for shell in shells.into_iter().filter(|shell| std::fs::exists(shell).unwrap()) {
            for (command, status, output) in cases {
                let expected = (status, output.to_owned());
                assert_eq!(run_rewritten(shell, command), expected, "{shell}: {command}");
            }
        }
    }

    #[test]
    fn words_exclude_files_that_are_not_read() {
        let script = Script::parse("[ -e a ] && sh 'b c' <d >e 2>>f | tee g");
        assert_eq!(script.words, ["sh", "'b c'", "d", "2"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_text_is_kept_as_a_subsequence(
            text in r#"([ \n;&|<>(){}'"`$\\#aé]|case |in |esac|if |fi|<<|\| ){0,30}"#
        ) {
            let rewritten = Script::parse(&text).rewrite_pipelines();
            let mut remaining = rewritten.chars();
            prop_assert!(text.chars().all(|expected| remaining.any(|it| it == expected)));
        }
    }
}
