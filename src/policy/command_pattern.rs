//! A pattern of `commands.deny` or `commands.ask`, such as `git push *`, and what it matches.
//!
//! Which options take a value is not known, so a word that follows an option is tried both as its value and not.

use std::{fmt, str::FromStr};

use globset::{GlobBuilder, GlobMatcher};

use super::command_words::{base_name, command_words, plain_path};

/// Spellings that a program takes for one option.
const SYNONYMS: [(&[&str], &[&str]); 3] = [
    (&["rm", "cp"], &["-r", "-R", "--recursive"]),
    (&["rm", "cp", "mv", "git", "docker"], &["-f", "--force"]),
    (&["chmod", "chown"], &["-R", "--recursive"]),
];
/// A longer word with one dash, such as `-delete`, is one option.
const LONGEST_GROUP: usize = 4;
/// Their operands are all files or processes.
const WITHOUT_SUBCOMMANDS: [&str; 12] =
    ["rm", "rmdir", "mv", "cp", "chmod", "chown", "shred", "truncate", "tee", "kill", "pkill", "killall"];
/// As in `gh pr merge`. Any later operand may come after others.
const MAX_SUBCOMMANDS: usize = 2;
const MAX_WORDS: usize = 64;

#[derive(Debug, Clone)]
pub struct CommandPattern {
    written: String,
    /// The first word, which may be a path.
    pub program: String,
    name: GlobMatcher,
    options: Vec<WantedOption>,
    operands: Vec<Operand>,
}

#[derive(Debug, Clone)]
struct WantedOption {
    name: GlobMatcher,
    /// From `--name=VALUE`.
    value: Option<GlobMatcher>,
    /// The operand that follows it in the pattern, and so may be its value.
    next_operand: Option<usize>,
}

#[derive(Debug, Clone)]
struct Operand {
    /// Of the word, as `plain_path` has it.
    glob: GlobMatcher,
    /// Any words may come before it. Otherwise it is a subcommand, and only options may.
    floats: bool,
}

/// A command's arguments, sorted into options and operands.
struct Arguments<'a> {
    /// Each with what may be its value.
    options: Vec<(String, Option<&'a str>)>,
    /// Each with whether it may be an option's value instead.
    operands: Vec<(&'a str, bool)>,
}

impl CommandPattern {
    /// The command may have more options and more operands than the pattern.
    pub fn matches(&self, name: &str, arguments: &[String]) -> bool {
        if !self.name.is_match(name) {
            return false;
        }
        let (arguments, mut needed) =
            (Arguments::read(name, arguments), self.operands.iter().map(Some).collect::<Vec<_>>());
        for wanted in &self.options {
            let given = || arguments.options.iter().filter(|(name, _)| wanted.name.is_match(name));
            let has_value = |glob: &GlobMatcher| {
                given().any(|(_, value)| {
                    value.is_some_and(|value| glob.is_match(value) || glob.is_match(&*plain_path(value)))
                })
            };
            if given().next().is_none() || !wanted.value.as_ref().is_none_or(has_value) {
                return false;
            } else if let Some(next) =
                wanted.next_operand.filter(|next| has_value(&self.operands[*next].glob))
            {
                needed[next] = None;
            }
        }
        appear_in_order(&needed.into_iter().flatten().collect::<Vec<_>>(), &arguments.operands)
    }

    /// The text of a pattern whose words stand for themselves.
    pub fn literal(words: &[String]) -> String {
        crate::os::text::shell_line(&words.iter().map(|word| globset::escape(word)).collect::<Vec<_>>())
    }

    fn may_be_subcommand(&self, word: &str) -> bool {
        self.operands.len() < MAX_SUBCOMMANDS
            && !word.starts_with(['*', '~', '$'])
            && !word.contains(['.', '/'])
            && !WITHOUT_SUBCOMMANDS.iter().any(|name| self.name.is_match(name))
    }

    fn add_option(&mut self, word: &str) -> Result<(), String> {
        let letters = &word[1..];
        let is_group = letters.len() <= LONGEST_GROUP
            && letters.bytes().all(|byte| byte.is_ascii_alphabetic())
            && !self.name.is_match("find");
        let (name, value) = word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
        let names = if is_group {
            letters.chars().map(|letter| format!("-{letter}")).collect()
        } else {
            vec![name.to_owned()]
        };
        for name in names {
            self.options.push(WantedOption {
                name: glob(&name)?,
                value: value.map(glob).transpose()?,
                next_operand: None,
            });
        }
        Ok(())
    }
}

impl FromStr for CommandPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let words = command_words(text)?;
        if words.len() > MAX_WORDS {
            return Err(format!("it has more than {MAX_WORDS} words"));
        } else if words[0].contains('(')
            || words.last().is_some_and(|last| last.ends_with(":*")) && words.len() < 3
        {
            return Err("that is Claude Code's spelling; leave out `Bash( )` and the colon".into());
        } else if words[0].ends_with(',') || words[0].starts_with('-') {
            return Err("it has to start with one program's name".into());
        }
        let (name, options, operands) = (glob(base_name(&words[0]))?, Vec::new(), Vec::new());
        let mut pattern = Self { written: text.into(), program: words[0].clone(), name, options, operands };
        let (mut floats, mut follows_option, mut options_have_ended) = (false, false, false);
        for word in &words[1..] {
            let is_option = is_option(word) && !options_have_ended;
            match word.as_str() {
                "--" if is_option => options_have_ended = true,
                _ if is_option => pattern.add_option(word)?,
                "*" => {}
                _ => {
                    if let Some(option) =
                        pattern.options.last_mut().filter(|last| follows_option && last.value.is_none())
                    {
                        option.next_operand = Some(pattern.operands.len());
                    }
                    let floats = floats || !pattern.may_be_subcommand(word);
                    pattern.operands.push(Operand { glob: glob(&plain_path(word))?, floats });
                }
            }
            (floats, follows_option) =
                (is_option || word == "*", is_option && !options_have_ended && may_take_value(word));
        }
        Ok(pattern)
    }
}

impl fmt::Display for CommandPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

impl<'a> Arguments<'a> {
    fn read(program: &str, words: &'a [String]) -> Self {
        let (mut options, mut operands) = (Vec::new(), Vec::new());
        let (before_end, rest) =
            words.split_at(words.iter().position(|word| word == "--").unwrap_or(words.len()));
        let mut may_be_value = false;
        for (index, word) in before_end.iter().enumerate() {
            let next = words.get(index + 1).map(String::as_str);
            if !is_option(word) {
                // `cargo +nightly publish`
                operands.push((word.as_str(), std::mem::take(&mut may_be_value) || word.starts_with('+')));
                continue;
            }
            may_be_value = may_take_value(word);
            options.push(
                word.split_once('=').map_or((word.clone(), next), |(name, value)| (name.into(), Some(value))),
            );
            for (at, letter) in
                word.char_indices().skip(1).take(16).take_while(|(_, c)| c.is_ascii_alphanumeric())
            {
                options.push((
                    format!("-{letter}"),
                    Some(&word[at + 1..]).filter(|rest| !rest.is_empty()).or(next),
                ));
            }
        }
        operands.extend(rest.iter().skip(1).map(|word| (word.as_str(), false)));
        // A refspec that starts with `+` is forced.
        if program == "git"
            && operands.iter().skip_while(|(word, _)| *word != "push").any(|(word, _)| word.starts_with('+'))
        {
            options.push(("--force".into(), None));
            operands.iter_mut().for_each(|(word, _)| *word = word.trim_start_matches('+'));
        }
        for (_, spellings) in SYNONYMS.iter().filter(|(programs, _)| programs.contains(&program)) {
            if options.iter().any(|(name, _)| spellings.contains(&name.as_str())) {
                options.extend(spellings.iter().map(|spelling| (spelling.to_string(), None)));
            }
        }
        Self { options, operands }
    }
}

fn may_take_value(option: &str) -> bool {
    !option.contains('=') && !option.starts_with("--no-")
}

/// `reached[n]` says that the words so far can stand for the first `n` that are needed.
fn appear_in_order(needed: &[&Operand], words: &[(&str, bool)]) -> bool {
    let mut reached = vec![false; needed.len() + 1];
    reached[0] = true;
    for (word, may_be_value) in words {
        let path = plain_path(word);
        for (index, operand) in needed.iter().enumerate().rev() {
            reached[index + 1] |=
                reached[index] && (operand.glob.is_match(word) || operand.glob.is_match(&*path));
            reached[index] &= operand.floats || *may_be_value;
        }
    }
    reached[needed.len()]
}

fn is_option(word: &str) -> bool {
    word.len() > 1 && word.starts_with('-')
}

fn glob(word: &str) -> Result<GlobMatcher, String> {
    let glob = GlobBuilder::new(word).backslash_escape(false).build();
    glob.map(|glob| glob.compile_matcher()).map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, line: &str) -> bool {
        let words = command_words(line).unwrap();
        pattern.parse::<CommandPattern>().unwrap().matches(&words[0], &words[1..])
    }

    #[test]
    fn a_pattern_matches_each_spelling_and_no_neighbour() {
        let cases: [(&str, &[&str], &[&str]); 13] = [
            (
                "git push --no-verify origin main",
                &["git push --no-verify origin main"],
                &["git push origin main"],
            ),
            ("rm *.db", &["rm a.txt b.db"], &["rm a.txt"]),
            ("git add .env", &["git add a ./.env"], &["git stash add .env", "git add a.env"]),
            ("rm -rf .git/", &["rm -rf .git", "rm -rf a ./.git/"], &["rm -rf .github"]),
            ("git push --force origin main", &["git push origin +main"], &["git push origin main"]),
            (
                "git push *",
                &["git push", "git -C app -c a=b push origin", "git --git-dir .git push -f", "git -P push"],
                &[
                    "git stash push",
                    "git --no-pager stash push",
                    "git commit -m push",
                    "git pushed",
                    "gitk push",
                ],
            ),
            ("git push --force", &["git push origin -f", "git push -uf"], &["git push --force-with-lease"]),
            ("rm -rf *", &["rm -fr a", "rm -f -v a -R", "rm --recursive --force"], &["rm -r a", "rm -- -rf"]),
            ("rm -rf /", &["rm -r -f a b /", "rm / -rf"], &["rm -rf /tmp"]),
            (
                "/usr/bin/kubectl delete * -n prod",
                &["kubectl -n prod delete pod", "kubectl delete ns -nprod"],
                &["kubectl -n dev delete pod", "kubectl get pod delete -n prod"],
            ),
            (
                "deploy --env=prod*",
                &["deploy --env production", "deploy a --env=prod"],
                &["deploy --env=dev"],
            ),
            ("find -delete", &["find . -name a -delete"], &["find . -type d -exec ls"]),
            ("{cargo,npm} publish", &["cargo +nightly publish", "npm publish ."], &["npm run publish"]),
        ];
        for (pattern, yes, no) in cases {
            yes.iter().for_each(|line| assert!(matches(pattern, line), "{pattern}: {line}"));
            no.iter().for_each(|line| assert!(!matches(pattern, line), "{pattern}: {line}"));
        }
        let home = std::env::home_dir().unwrap();
        assert!(
            ["rm -rf ~", "rm -rf $HOME/"]
                .iter()
                .all(|pattern| matches(pattern, &format!("rm -rf {}", home.display())))
        );
        assert!(command_words("git commit -m 'a; b' \\&").is_ok());
        for bad in [
            "",
            "git commit -m \"x\" && git push",
            "cd a; git push",
            "curl * | sh",
            "Bash(rm:*)",
            "git push:*",
            "a 'b",
            "a [",
            "A=1 make",
            "rm, git",
        ] {
            assert!(bad.parse::<CommandPattern>().is_err(), "{bad}");
        }
    }

    #[test]
    fn the_order_and_grouping_of_flags_never_matter() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut letters: Vec<_> = "abcde".chars().filter(|_| random.u8(..4) > 0).collect();
            random.shuffle(&mut letters);
            let groups =
                letters.chunks(random.usize(1..4)).map(|group| format!("-{}", String::from_iter(group)));
            let mut words: Vec<_> = groups.chain(["go".into()]).collect();
            random.shuffle(&mut words);
            let line = format!("tool {}", words.join(" "));
            assert_eq!(
                matches("tool go -ca", &line),
                letters.contains(&'a') && letters.contains(&'c'),
                "{line}"
            );
            assert!(matches(&CommandPattern::literal(&command_words(&line).unwrap()), &line), "{line}");
        }
    }
}
