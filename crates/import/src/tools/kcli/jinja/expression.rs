//! Jinja's expressions. They have no effects, so each is worked out as it is read.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;
use skeg_spec::foreign::MOST_DEPTH;

use super::Scope;
use super::functions::{call, is_true, operate};

/// The name of a variable with no value, or of something that skeg cannot work out.
pub type Unknown = String;
type Outcome = Result<Value, Unknown>;

/// From the loosest to the tightest.
const OPERATORS: [&[&str]; 4] = [&["==", "!=", "<", "<=", ">", ">=", "in"], &["+", "-"], &["~"], &["*", "//", "%"]];

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"'[^']*'|"[^"]*"|[0-9]+\.[0-9]+|[A-Za-z0-9_]+|[=!<>]=|//|[^ \t\r\n]"#).expect("the pattern is valid")
});

pub(super) fn evaluate(code: &str, scope: &mut Scope) -> Outcome {
    let mut tokens: Vec<_> = TOKEN.find_iter(code).map(|token| token.as_str()).collect();
    tokens.reverse();
    let mut reader = Reader { tokens, scope, depth: 0, is_broken: false };
    let outcome = reader.expression();
    if reader.is_broken || !reader.tokens.is_empty() { Err("expression".into()) } else { outcome }
}

struct Reader<'a, 'b> {
    /// The next one is the last.
    tokens: Vec<&'a str>,
    scope: &'a mut Scope<'b>,
    depth: usize,
    is_broken: bool,
}

impl<'a> Reader<'a, '_> {
    fn skip(&mut self, token: &str) -> bool {
        self.tokens.pop_if(|next| *next == token).is_some()
    }

    fn next(&mut self) -> &'a str {
        self.is_broken |= self.tokens.is_empty();
        self.tokens.pop().unwrap_or_default()
    }

    fn expect(&mut self, token: &str) {
        self.is_broken |= !self.skip(token);
    }

    fn expression(&mut self) -> Outcome {
        self.depth += 1;
        if self.depth > MOST_DEPTH || self.scope.spend(0, 0).is_err() {
            self.tokens.clear();
        }
        let mut value = self.logic("or");
        if self.skip("if") {
            let condition = self.logic("or");
            let other = if self.skip("else") { self.expression() } else { Ok("".into()) };
            value = condition.and_then(|condition| if is_true(&condition) { value } else { other });
        }
        self.depth -= 1;
        value
    }

    fn logic(&mut self, word: &str) -> Outcome {
        let operand = |reader: &mut Self| if word == "or" { reader.logic("and") } else { reader.negation() };
        let mut value = operand(self);
        while self.skip(word) {
            let other = operand(self);
            value = value.and_then(|value| if is_true(&value) == (word == "or") { Ok(value) } else { other });
        }
        value
    }

    fn negation(&mut self) -> Outcome {
        let count = std::iter::from_fn(|| self.skip("not").then_some(())).count();
        self.operation(0).map(|value| if count == 0 { value } else { (is_true(&value) == (count % 2 == 0)).into() })
    }

    fn operation(&mut self, level: usize) -> Outcome {
        let Some(operators) = OPERATORS.get(level) else { return self.postfix() };
        let mut value = self.operation(level + 1);
        loop {
            let is_negated = level == 0 && self.tokens.ends_with(&["in", "not"]) && self.skip("not");
            let Some(operator) = self.tokens.pop_if(|next| operators.contains(next)) else { return value };
            let other = self.operation(level + 1);
            value = value.and_then(|value| self.scope.counted(operate(operator, &value, &other?).ok_or("expression")?));
            value = value.map(|value| if is_negated { (!is_true(&value)).into() } else { value });
        }
    }

    fn postfix(&mut self) -> Outcome {
        let mut value = self.atom();
        loop {
            value = if self.skip("[") {
                let index = self.expression();
                self.expect("]");
                value.and_then(|value| self.scope.counted(call("item", &value, &[index?]).ok_or("item")?))
            } else if let Some(mark) = self.tokens.pop_if(|next| [".", "|"].contains(next)) {
                let name = self.next();
                let arguments = self.skip("(").then(|| self.list(")"));
                match (mark, name, arguments) {
                    (".", _, None) => value.and_then(|value| self.scope.counted(value.get(name).cloned().ok_or(name)?)),
                    ("|", "default" | "d", arguments) => or_default(value, arguments.unwrap_or_default()),
                    (_, _, arguments) => self.apply(name, value, arguments.unwrap_or_default()),
                }
            } else if self.skip("is") {
                let (is_negated, test) = (self.skip("not"), self.next());
                let holds = match test {
                    "defined" | "undefined" => Ok(value.is_ok() == (test == "defined")),
                    "none" | "None" => value.map(|value| value.is_null()),
                    "string" => value.map(|value| value.is_string()),
                    _ => Err(test.into()),
                };
                holds.map(|holds| (holds != is_negated).into())
            } else {
                return value;
            };
        }
    }

    fn apply(&mut self, name: &str, value: Outcome, arguments: Vec<Outcome>) -> Outcome {
        let arguments = arguments.into_iter().collect::<Result<Vec<_>, _>>()?;
        self.scope.spend(0, 0).map_err(|_| name)?;
        self.scope.counted(call(name, &value?, &arguments).ok_or(name)?)
    }

    fn list(&mut self, closing: &str) -> Vec<Outcome> {
        let mut items = Vec::new();
        while !self.skip(closing) && !self.is_broken {
            items.push(self.expression());
            self.is_broken |= !self.skip(",") && self.tokens.last() != Some(&closing);
        }
        items
    }

    fn atom(&mut self) -> Outcome {
        let sign = if self.skip("-") { "-" } else { "" };
        match self.next() {
            token if token.starts_with(|first: char| first.is_ascii_digit()) => {
                serde_json::from_str(&format!("{sign}{token}")).map_err(|_| token.into())
            }
            _ if !sign.is_empty() => Err("expression".into()),
            "(" => (self.expression(), self.expect(")")).0,
            "[" => self.list("]").into_iter().collect(),
            "true" | "True" => Ok(true.into()),
            "false" | "False" => Ok(false.into()),
            "none" | "None" => Ok(Value::Null),
            token if token.len() > 1 && token.starts_with(['"', '\'']) => Ok(token[1..token.len() - 1].into()),
            name if self.skip("(") => {
                let arguments = self.list(")");
                self.apply(name, Ok(Value::Null), arguments)
            }
            name => self.scope.spend(0, 0).map_err(|_| name.into()).and_then(|()| self.scope.get(name)),
        }
    }
}

/// With a second argument that is true, the default also replaces what is empty.
fn or_default(value: Outcome, mut arguments: Vec<Outcome>) -> Outcome {
    let replaces_empty = arguments.get(1).is_some_and(|flag| flag.as_ref().is_ok_and(is_true));
    arguments.truncate(1);
    value
        .ok()
        .filter(|value| !replaces_empty || is_true(value))
        .map_or_else(|| arguments.pop().unwrap_or(Ok("".into())), Ok)
}
