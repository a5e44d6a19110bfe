//! From YAML or TOML to nodes.

use std::collections::HashSet;
use std::rc::Rc;

use skeg_spec::Problem;
use skeg_spec::foreign::{self, MOST_DEPTH};

use super::node::{Content, Node, boolean};
use super::{Ledger, Spot, Variables, placeholders, secrets};

pub(super) struct Builder<'a> {
    pub ledger: &'a Rc<Ledger>,
    pub variables: Option<&'a Variables>,
    pub line_of: &'a dyn Fn(usize) -> Option<usize>,
}

impl Builder<'_> {
    pub fn yaml(&self, text: &str, spot: &Spot) -> Vec<Node> {
        if self.ledger.is_spent() {
            return Vec::new();
        }
        let roots = foreign::documents(text).unwrap_or_else(|problem| {
            self.refuse_text(*problem, text, spot);
            Vec::new()
        });
        let document = |root: &Rc<foreign::Node>| {
            self.node(root, Spot { line: (self.line_of)(root.place.line), ..spot.clone() }, false)
        };
        roots.iter().map(document).filter(|document| !document.is_null()).collect()
    }

    fn refuse_text(&self, problem: Problem, text: &str, spot: &Spot) {
        let number = problem.line.unwrap_or(1);
        let line = text.lines().nth(number - 1).unwrap_or_default();
        let (message, hint) = match placeholders::find(line) {
            // What the reader quotes could be the secret.
            _ if secrets::is_in(line) => {
                (problem.message.split('`').step_by(2).collect::<Vec<_>>().join("..."), problem.hint)
            }
            Some(placeholder) => placeholder,
            None => (problem.message, problem.hint),
        };
        self.ledger.refuse(Spot { line: (self.line_of)(number), ..spot.clone() }.problem(message, hint));
    }

    fn node(&self, source: &foreign::Node, spot: Spot, secret: bool) -> Node {
        let content = match &source.content {
            _ if !self.ledger.spend(1, 0, &spot) => Content::Null,
            foreign::Content::Null => Content::Null,
            foreign::Content::Scalar { text, plain } => self.scalar(text, *plain, secret, &spot),
            foreign::Content::List(items) => {
                let mut follows_secret_flag = false;
                let item = |(index, item): (usize, &Rc<foreign::Node>)| {
                    let secret =
                        secret | std::mem::replace(&mut follows_secret_flag, item.text().is_some_and(secrets::is_flag));
                    self.node(item, spot.then(format!("[{index}]"), (self.line_of)(item.place.line)), secret)
                };
                Content::List(items.iter().enumerate().map(item).collect())
            }
            foreign::Content::Map(_) => Content::Map(self.entries(source, &spot, secret)),
        };
        Node::new(self.ledger, spot, content)
    }

    /// Of a repeated key the last counts, as in most of these tools.
    fn entries(&self, source: &foreign::Node, parent: &Spot, secret: bool) -> Vec<(Rc<str>, Node)> {
        let foreign::Content::Map(entries) = &source.content else { return Vec::new() };
        let name = source.entry("name").and_then(|name| name.value.text());
        let is_secret_object = source.entry("kind").and_then(|kind| kind.value.text()) == Some("Secret");
        let (mut kept, mut seen) = (Vec::new(), HashSet::new());
        for entry in entries.iter().rev() {
            let is_scalar = entry.value.text().is_some();
            let place = if is_scalar { entry.value.place } else { entry.place };
            let spot = parent.key(&entry.key, (self.line_of)(place.line));
            if seen.insert(&entry.key) && self.ledger.spend(0, entry.key.len(), &spot) {
                // In a list of variables or flags, `name` says what `value` is.
                let key = name.filter(|_| &*entry.key == "value").unwrap_or(&entry.key);
                let is_data = key == "stringData" || (is_secret_object && key == "data");
                let secret = is_data || secrets::is_under(key, entry.value.text(), secret);
                kept.push((entry.key.clone(), self.node(&entry.value, spot, secret)));
            } else if parent.path.is_none() && &*entry.key == "apiVersion" {
                self.ledger.refuse(spot.problem("this key appears twice", "put `---` between two documents"));
            } else {
                self.ledger
                    .notes
                    .borrow_mut()
                    .omitted
                    .push(spot.note("the key appears again, and the last one counts"));
            }
        }
        kept.reverse();
        kept
    }

    fn scalar(&self, text: &str, plain: bool, secret: bool, spot: &Spot) -> Content {
        let text = self.variables.map_or_else(|| text.into(), |variables| placeholders::expand(text, variables));
        self.ledger.spend(0, text.len(), spot);
        // `usePassword: true` tells nothing.
        let secret = !text.is_empty() && (secrets::is_in(&text) || (secret && boolean(&text).is_none()));
        Content::Scalar { text, plain, secret }
    }

    /// All values get the place of the text.
    pub fn toml(&self, text: &str, spot: &Spot) -> Vec<Node> {
        match text.parse::<toml::Table>() {
            Ok(table) => return vec![self.toml_node(&table.into(), spot.clone(), false, 0)],
            Err(error) => {
                let line =
                    error.span().map_or(0, |span| text.bytes().take(span.start).filter(|&byte| byte == b'\n').count());
                let mut problem = spot.problem(format!("invalid TOML: {}", error.message()), "correct the patch");
                problem.line = Some(line + 1);
                self.refuse_text(problem, text, spot);
            }
        }
        Vec::new()
    }

    fn toml_node(&self, value: &toml::Value, spot: Spot, secret: bool, depth: usize) -> Node {
        if depth > MOST_DEPTH {
            let message = format!("the patch is nested deeper than the limit of {MOST_DEPTH} levels");
            self.ledger.refuse(spot.problem(message, "correct the patch"));
        }
        let content = match value {
            _ if depth > MOST_DEPTH || !self.ledger.spend(1, 0, &spot) => Content::Null,
            toml::Value::String(text) => self.scalar(text, false, secret, &spot),
            toml::Value::Array(items) => {
                let item =
                    |(index, item)| self.toml_node(item, spot.then(format!("[{index}]"), spot.line), secret, depth + 1);
                Content::List(items.iter().enumerate().map(item).collect())
            }
            toml::Value::Table(table) => {
                let entry = |(key, value): (&String, &toml::Value)| {
                    let secret = secrets::is_under(key, value.as_str(), secret);
                    (key.as_str().into(), self.toml_node(value, spot.key(key, spot.line), secret, depth + 1))
                };
                Content::Map(table.iter().map(entry).collect())
            }
            other => self.scalar(&other.to_string(), true, secret, &spot),
        };
        Node::new(self.ledger, spot, content)
    }
}
