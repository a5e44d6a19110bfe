//! The part of Jinja that kcli's plans use: values, `if`, `for` and `set`, as with `trim_blocks` and `lstrip_blocks`.
//!
//! All work is counted, so that no template takes long or grows large.

mod expression;
mod functions;

use std::collections::HashMap;

use serde_json::{Value, json};
use skeg_spec::foreign::{MOST_BYTES, MOST_DEPTH, quoted};

use crate::source::unset;
use expression::{Unknown, evaluate};
use functions::{is_true, shown};

/// In bytes that are read, copied or written.
const MOST_WORK: usize = 4 * MOST_BYTES;

/// The line, and what is wrong on it.
type Fallible<T> = Result<T, (usize, String)>;

pub struct Rendered {
    pub text: String,
    /// For each line of it, the template's.
    pub lines: Vec<usize>,
}

pub fn is_template(text: &str) -> bool {
    text.contains("{{") || text.contains("{%")
}

pub fn render(template: &str, parameters: &dyn Fn(&str) -> Option<Value>) -> Fallible<Rendered> {
    let mut pieces = scan(template)?.into_iter();
    let (blocks, end) = parse(&mut pieces, 0)?;
    if let Some((line, word, _)) = end {
        return Err((line, format!("{} has no beginning", quoted(word))));
    }
    let mut scope = Scope { parameters, variables: HashMap::new(), work: 0 };
    let mut rendered = Rendered { text: String::new(), lines: Vec::new() };
    scope.run(&blocks, &mut rendered)?;
    Ok(rendered)
}

enum Piece<'a> {
    Text(&'a str),
    Value(&'a str),
    Statement(&'a str),
}

fn scan(template: &str) -> Fallible<Vec<(usize, Piece<'_>)>> {
    let (mut pieces, mut rest, mut line) = (Vec::new(), template, 1);
    let lines = |text: &str| text.matches('\n').count();
    let opening = |text: &str| text.as_bytes().windows(2).position(|pair| pair[0] == b'{' && b"{%#".contains(&pair[1]));
    while let Some(start) = opening(rest) {
        let (text, kind) = (&rest[..start], &rest[start + 1..start + 2]);
        let closing = if kind == "{" { "}}".into() } else { format!("{kind}}}") };
        let own_line = line + lines(text);
        let (inner, after) =
            rest[start + 2..].split_once(&closing).ok_or((own_line, format!("`{closing}` is missing")))?;
        let unindented = text.trim_end_matches([' ', '\t']);
        let starts_line = unindented.ends_with('\n')
            || (unindented.is_empty() && template[..template.len() - rest.len()].ends_with('\n'));
        let text = match inner.starts_with('-') {
            true => text.trim_end(),
            false if kind != "{" && starts_line => unindented,
            false => text,
        };
        pieces.push((line, Piece::Text(text)));
        let code = inner.strip_prefix(['-', '+']).unwrap_or(inner);
        let code = code.strip_suffix('-').unwrap_or(code).trim();
        match kind {
            "{" => pieces.push((own_line, Piece::Value(code))),
            "%" => pieces.push((own_line, Piece::Statement(code))),
            _ => {}
        }
        rest = match inner.ends_with('-') {
            true => after.trim_start(),
            false if kind != "{" => after.strip_prefix("\r\n").or(after.strip_prefix('\n')).unwrap_or(after),
            false => after,
        };
        line = own_line + lines(inner) + lines(&after[..after.len() - rest.len()]);
    }
    pieces.push((line, Piece::Text(rest)));
    Ok(pieces)
}

enum Block<'a> {
    Text(&'a str),
    Value(&'a str),
    Set(&'a str, &'a str),
    /// Conditions, each with its line and what it guards.
    If(Vec<(usize, &'a str, Blocks<'a>)>),
    For(&'a str, &'a str, Blocks<'a>),
}

type Blocks<'a> = Vec<(usize, Block<'a>)>;
/// The line, the first word and the rest of the statement that ends some blocks.
type End<'a> = Option<(usize, &'a str, &'a str)>;

fn parse<'a>(pieces: &mut impl Iterator<Item = (usize, Piece<'a>)>, depth: usize) -> Fallible<(Blocks<'a>, End<'a>)> {
    let mut blocks = Vec::new();
    while let Some((line, piece)) = pieces.next() {
        let unreadable = |word: &str| (line, format!("skeg does not read this {} statement", quoted(word)));
        let block = match piece {
            _ if depth > MOST_DEPTH => {
                return Err((line, format!("it is nested deeper than the limit of {MOST_DEPTH} levels")));
            }
            Piece::Text(text) => Block::Text(text),
            Piece::Value(code) => Block::Value(code),
            Piece::Statement(code) => match code
                .split_at(code.find(|letter: char| !letter.is_alphabetic()).unwrap_or(code.len()))
            {
                ("set", rest) => rest
                    .split_once('=')
                    .map(|(name, code)| Block::Set(name.trim(), code))
                    .ok_or_else(|| unreadable("set"))?,
                ("for", rest) => match (rest.split_once(" in "), parse(pieces, depth + 1)?) {
                    (Some((names, code)), (body, Some((_, "endfor", _)))) => Block::For(names, code, body),
                    _ => return Err(unreadable("for")),
                },
                ("if", code) => {
                    let (mut branches, mut next) = (Vec::new(), (line, code));
                    loop {
                        let (body, end) = parse(pieces, depth + 1)?;
                        branches.push((next.0, next.1, body));
                        next = match end {
                            Some((line, "elif", code)) => (line, code),
                            Some((line, "else", _)) => (line, "true"),
                            Some((_, "endif", _)) => break Block::If(branches),
                            _ => return Err((line, "`if` has no `endif`".into())),
                        };
                    }
                }
                (word @ ("elif" | "else" | "endif" | "endfor"), rest) => return Ok((blocks, Some((line, word, rest)))),
                (word, _) => return Err(unreadable(word)),
            },
        };
        blocks.push((line, block));
    }
    Ok((blocks, None))
}

struct Scope<'a> {
    parameters: &'a dyn Fn(&str) -> Option<Value>,
    variables: HashMap<String, Result<Value, Unknown>>,
    work: usize,
}

impl Scope<'_> {
    fn get(&mut self, name: &str) -> Result<Value, Unknown> {
        let value =
            self.variables.get(name).cloned().unwrap_or_else(|| (self.parameters)(name).ok_or_else(|| name.into()));
        self.counted(value?)
    }

    fn counted(&mut self, value: Value) -> Result<Value, Unknown> {
        self.work += value.to_string().len();
        if self.work > MOST_WORK || functions::depth(&value) > MOST_DEPTH { Err("value".into()) } else { Ok(value) }
    }

    fn spend(&mut self, bytes: usize, line: usize) -> Fallible<()> {
        self.work += bytes + 16;
        let excess = || (line, format!("it goes through more than the limit of {} MiB of text", MOST_WORK >> 20));
        if self.work > MOST_WORK { Err(excess()) } else { Ok(()) }
    }

    fn evaluate(&mut self, code: &str, line: usize) -> Fallible<Result<Value, Unknown>> {
        // Reading code is much slower than copying text.
        self.spend(8 * code.len(), line)?;
        let value = evaluate(code, self);
        self.spend(0, line).map(|()| value)
    }

    /// For a value on which the form of the plan depends.
    fn require(&mut self, code: &str, line: usize) -> Fallible<Value> {
        self.evaluate(code, line)?.map_err(|name| (line, format!("the placeholder {} is not filled in", quoted(&name))))
    }

    fn run(&mut self, blocks: &Blocks, rendered: &mut Rendered) -> Fallible<()> {
        for &(line, ref block) in blocks {
            self.spend(0, line)?;
            match block {
                Block::Text(text) => self.write(text, line, 1, rendered)?,
                Block::Value(code) => {
                    let text = self.evaluate(code, line)?.map_or_else(|name| unset(&name), |value| shown(&value));
                    self.write(&text, line, 0, rendered)?;
                }
                Block::Set(name, code) => {
                    let value = self.evaluate(code, line)?;
                    self.variables.insert((*name).into(), value);
                }
                Block::If(branches) => {
                    for (line, code, body) in branches {
                        if is_true(&self.require(code, *line)?) {
                            self.run(body, rendered)?;
                            break;
                        }
                    }
                }
                Block::For(names, code, body) => self.repeat(names, code, line, body, rendered)?,
            }
        }
        Ok(())
    }

    fn repeat(&mut self, names: &str, code: &str, line: usize, body: &Blocks, rendered: &mut Rendered) -> Fallible<()> {
        let items = functions::items(self.require(code, line)?);
        // What a loop sets ends with each round.
        let outer = self.variables.clone();
        let size = outer
            .iter()
            .map(|(name, value)| name.len() + value.as_ref().map_or(0, |value| value.to_string().len()))
            .sum::<usize>();
        self.spend(size, line)?;
        for (index, item) in items.iter().enumerate() {
            self.spend(size + 8 * names.len(), line)?;
            for (place, name) in names.split(',').enumerate() {
                let value = if names.contains(',') { item[place].clone() } else { item.clone() };
                self.variables.insert(name.trim().into(), Ok(value));
            }
            let state =
                json!({"index": index + 1, "index0": index, "first": index == 0, "last": index + 1 == items.len()});
            self.variables.insert("loop".into(), Ok(state));
            self.run(body, rendered)?;
            self.variables.clone_from(&outer);
        }
        Ok(())
    }

    /// Each further line of `text` is `step` lines on in the template.
    fn write(&mut self, text: &str, line: usize, step: usize, rendered: &mut Rendered) -> Fallible<()> {
        self.spend(2 * text.len(), line)?;
        for (index, part) in text.split_inclusive('\n').enumerate() {
            if rendered.text.is_empty() || rendered.text.ends_with('\n') {
                rendered.lines.push(line + index * step);
            }
            rendered.text += part;
        }
        Ok(())
    }
}
