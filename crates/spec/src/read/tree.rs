//! YAML as a tree that knows where everything was written. Scalars stay text, aliases are shared and merges are done.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use serde_saphyr::granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, Span, StrInput, Tag};

use super::{MOST_BYTES, MOST_DEPTH, MOST_VALUES};
use crate::invalid::{Place, quoted};
use crate::report::{Finding, Report};

pub struct Node {
    pub place: Place,
    pub content: Content,
}

pub enum Content {
    Null,
    /// `plain` text has no quotes, so its look may decide its type.
    Scalar {
        text: String,
        plain: bool,
    },
    List(Vec<Rc<Node>>),
    Map(Vec<Entry>),
}

#[derive(Clone)]
pub struct Entry {
    pub key: Rc<str>,
    pub place: Place,
    pub value: Rc<Node>,
}

impl Node {
    pub fn text(&self) -> Option<&str> {
        match &self.content {
            Content::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    pub fn entry(&self, key: &str) -> Option<&Entry> {
        match &self.content {
            Content::Map(entries) => entries.iter().find(|entry| &*entry.key == key),
            _ => None,
        }
    }
}

/// What a node would take with every alias written out.
#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    bytes: usize,
    depth: usize,
}

pub struct Documents<'a> {
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, (Rc<Node>, Size)>,
    /// The values and bytes so far, and the depth reached within the node that is being read.
    spent: Size,
    pub keeps_repeats: bool,
}

type Fallible<T> = Result<T, Finding>;

impl<'a> Documents<'a> {
    pub fn new(text: &'a str) -> Self {
        Self {
            parser: Parser::new_from_str(text),
            anchors: HashMap::new(),
            spent: Size::default(),
            keeps_repeats: false,
        }
    }

    /// The next document. After an error the rest of the text cannot be read; lesser problems go to `report`.
    pub fn next(&mut self, report: &mut Report) -> Fallible<Option<Rc<Node>>> {
        self.anchors.clear();
        self.node(1, report)
    }

    /// The next node, or nothing at the end of the list, mapping or text.
    fn node(&mut self, depth: usize, report: &mut Report) -> Fallible<Option<Rc<Node>>> {
        let (event, place) = loop {
            match self.parser.next_event().transpose().map_err(syntax_error)? {
                None | Some((Event::SequenceEnd | Event::MappingEnd | Event::StreamEnd, _)) => return Ok(None),
                Some((event, span)) if event.is_node() => break (event, place_of(span)),
                Some(_) => {}
            }
        };
        if let Event::Alias(anchor) = event {
            let circular = || Finding::at(place, "this alias is inside its own anchor", "write the value out");
            let (node, size) = self.anchors.get(&anchor).cloned().ok_or_else(circular)?;
            self.spend(Size { depth: depth + size.depth, ..size }, place)?;
            return Ok(Some(node));
        }
        if let Some(tag) = event.tag().filter(|tag| tag.is_custom()) {
            let hint = "remove it, or quote a value that starts with `!`";
            report.push(Finding::at(place, format!("the tag {} is not supported", quoted(&tag.original())), hint));
        }

        if let Some((text, ScalarStyle::Plain)) = event.scalar() {
            refuse_lookalikes(text, place)?;
        }

        let before = self.spent;
        self.spent.depth = 0;
        self.spend(Size { values: 1, bytes: event.scalar().map_or(0, |(text, _)| text.len()), depth }, place)?;
        let content = match &event {
            Event::Scalar(text, style, _, tag) => scalar(text, *style, tag.as_deref()),
            Event::SequenceStart(..) => {
                Content::List(std::iter::from_fn(|| self.node(depth + 1, report).transpose()).collect::<Fallible<_>>()?)
            }
            _ => Content::Map(self.entries(depth + 1, report)?),
        };
        let node = Rc::new(Node { place, content });
        if let Some(anchor) = event.anchor_id() {
            let (values, bytes) = (self.spent.values - before.values, self.spent.bytes - before.bytes);
            self.anchors.insert(anchor, (node.clone(), Size { values, bytes, depth: self.spent.depth - depth }));
        }
        self.spent.depth = self.spent.depth.max(before.depth);
        Ok(Some(node))
    }

    fn entries(&mut self, depth: usize, report: &mut Report) -> Fallible<Vec<Entry>> {
        let (mut entries, mut merged) = (Vec::new(), Vec::new());
        let mut lines = HashMap::<Rc<str>, usize>::new();
        while let Some(key) = self.node(depth, report)?
            && let Some(value) = self.node(depth, report)?
        {
            let place = key.place;
            let Content::Scalar { text, plain } = &key.content else {
                return Err(Finding::at(place, "a key must be text", "if this is a template, fill it in first"));
            };
            let key = Rc::<str>::from(text.as_str());
            if let Some(first) = lines.insert(key.clone(), place.line).filter(|_| !self.keeps_repeats) {
                let hint = format!("it is also on line {first}; keep one, or put `---` between two clusters");
                report.push(Finding::at(place, format!("the key {} appears twice", quoted(text)), hint));
            } else if *plain && text == "<<" {
                merged.extend(merged_entries(&value, place)?);
            } else {
                entries.push(Entry { key, place, value });
            }
        }
        // A mapping's own keys win over merged ones, and earlier merged ones over later.
        let mut taken: HashSet<_> = lines.into_keys().collect();
        entries.extend(merged.into_iter().filter(|entry: &Entry| taken.insert(entry.key.clone())));
        Ok(entries)
    }

    fn spend(&mut self, size: Size, place: Place) -> Fallible<()> {
        self.spent.values += size.values;
        self.spent.bytes += size.bytes;
        self.spent.depth = self.spent.depth.max(size.depth);
        let excess = if self.spent.depth > MOST_DEPTH {
            return Err(too_deep(place));
        } else if self.spent.values > MOST_VALUES {
            format!("has more than the limit of {MOST_VALUES} keys and values")
        } else if self.spent.bytes > MOST_BYTES {
            format!("is larger than the limit of {} MiB", MOST_BYTES >> 20)
        } else {
            return Ok(());
        };
        Err(Finding::at(place, format!("the file {excess}"), "an alias counts as all that it stands for"))
    }
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Content {
    let plain = match tag.and_then(Tag::core_suffix) {
        Some(kind) => kind != "str",
        None => style == ScalarStyle::Plain,
    };
    if plain && matches!(text, "" | "~" | "null" | "Null" | "NULL") {
        Content::Null
    } else {
        Content::Scalar { text: text.into(), plain }
    }
}

/// Web pages and word processors put in characters that look like YAML's spaces and quotes, and are text to it.
fn refuse_lookalikes(text: &str, place: Place) -> Fallible<()> {
    let is_false_space =
        |letter: &char| !letter.is_ascii() && (letter.is_whitespace() || "\u{200b}\u{feff}".contains(*letter));
    let (what, hint) = if let Some(space) = text.chars().find(is_false_space) {
        (format!("an invisible character, U+{:04X}", u32::from(space)), "retype it as a space, or quote the text")
    } else if text.starts_with(['“', '‘', '„']) {
        ("a typographic quote".into(), "use straight quotes")
    } else {
        return Ok(());
    };
    Err(Finding::at(place, format!("{} holds {what}", quoted(text)), hint))
}

fn too_deep(place: Place) -> Finding {
    let message = format!("the file is nested deeper than the limit of {MOST_DEPTH} levels");
    Finding::at(place, message, "look for a bracket that is not closed, or an alias of an alias")
}

fn merged_entries(value: &Rc<Node>, place: Place) -> Fallible<Vec<Entry>> {
    let sources = match &value.content {
        Content::List(sources) => sources,
        _ => std::slice::from_ref(value),
    };
    let mut merged = Vec::new();
    for source in sources {
        let Content::Map(entries) = &source.content else {
            return Err(Finding::at(place, "`<<` merges only mappings", "write `<<: *name` or `<<: [*one, *two]`"));
        };
        merged.extend_from_slice(entries);
    }
    Ok(merged)
}

fn place_of(span: Span) -> Place {
    let bytes = span.byte_range().unwrap_or_default();
    Place { line: span.start.line(), column: span.start.col() + 1, start: bytes.start, end: bytes.end }
}

fn syntax_error(error: ScanError) -> Finding {
    let place = place_of(Span::empty(*error.marker()));
    // The parser looks ahead, and can meet its own limit before the tree meets ours.
    if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) {
        return too_deep(place);
    }
    let hint = "indent with spaces, start comments with `#`, close brackets and quotes, and quote text that holds `: `";
    Finding::at(place, format!("invalid YAML: {}", error.info()), hint)
}
