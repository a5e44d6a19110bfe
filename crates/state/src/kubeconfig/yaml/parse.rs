//! From text to a tree.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_saphyr::granit_parser::{Event, Parser, Placement, ScalarStyle, StrInput, Tag};

use super::{Comment, Content, Document, Node, Scalar};

const DEEPEST: usize = 64;
/// Aliases of aliases grow without bound when they are written out.
const MOST_ALIASED_BYTES: usize = 64 << 20;

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    comments: Vec<Comment>,
    scalars: usize,
    aliased_bytes: usize,
}

impl Document {
    /// Its errors give a position and never a value, which could be a key.
    pub fn parse(text: &str) -> Result<Self> {
        let parser = Parser::new_from_str(text.trim_start_matches('\u{feff}'));
        let mut reader = Reader { parser, anchors: HashMap::new(), comments: Vec::new(), scalars: 0, aliased_bytes: 0 };
        let root = reader.node(0)?.unwrap_or_default();
        while let Some(further) = reader.node(0)? {
            ensure!(further.to_json().is_null(), "it holds more than one YAML document");
        }
        if reader.scalars == 0 {
            // They stay above whatever is added.
            reader.comments.iter_mut().for_each(|comment| comment.scalar = 0);
        }
        Ok(Self { root, comments: reader.comments })
    }
}

impl Reader<'_> {
    /// `None` at the end of a sequence, a mapping or the text.
    fn node(&mut self, depth: usize) -> Result<Option<Node>> {
        ensure!(depth < DEEPEST, "it is nested more than {DEEPEST} levels deep");
        loop {
            let Some(event) = self.parser.next() else { return Ok(None) };
            let (event, _) = event.map_err(|error| {
                anyhow!("invalid YAML at line {} column {}", error.marker().line(), error.marker().col() + 1)
            })?;
            let (content, anchor, tag) = match event {
                Event::Scalar(text, style, anchor, tag) => {
                    self.scalars += 1;
                    let bare = style == ScalarStyle::Plain && !text.contains('\n');
                    (Content::Scalar(Scalar { text: text.into(), bare, number: self.scalars }), anchor, tag)
                }
                Event::SequenceStart(_, anchor, tag) => (Content::Sequence(self.children(depth)?), anchor, tag),
                Event::MappingStart(_, anchor, tag) => {
                    let mut children = self.children(depth)?.into_iter();
                    let fields = std::iter::from_fn(|| children.next().zip(children.next())).collect();
                    (Content::Mapping(fields), anchor, tag)
                }
                Event::Alias(anchor) => return self.alias(anchor, depth).map(Some),
                Event::UnresolvedAlias(_) => bail!("an alias has no anchor"),
                Event::Comment(text, placement) => {
                    let trailing = placement == Placement::Right;
                    let scalar = self.scalars + usize::from(!trailing);
                    self.comments.push(Comment { text: text.into(), scalar, trailing });
                    continue;
                }
                Event::SequenceEnd | Event::MappingEnd | Event::StreamEnd => return Ok(None),
                _ => continue,
            };
            let node = Node { tag: tag.as_deref().map(spell), content };
            if anchor != 0 {
                self.anchors.insert(anchor, node.clone());
            }
            return Ok(Some(node));
        }
    }

    fn children(&mut self, depth: usize) -> Result<Vec<Node>> {
        std::iter::from_fn(|| self.node(depth + 1).transpose()).collect()
    }

    fn alias(&mut self, anchor: usize, depth: usize) -> Result<Node> {
        let node = self.anchors.get(&anchor).context("an alias lies inside its own anchor")?;
        self.aliased_bytes = self.aliased_bytes.saturating_add(weight(node, depth));
        ensure!(self.aliased_bytes <= MOST_ALIASED_BYTES, "its aliases expand too far");
        Ok(node.clone())
    }
}

/// The memory that a copy takes. One that would lie too deep weighs too much.
fn weight(node: &Node, depth: usize) -> usize {
    let inner = |child| weight(child, depth + 1);
    size_of::<Node>()
        + match &node.content {
            _ if depth >= DEEPEST => MOST_ALIASED_BYTES,
            Content::Scalar(scalar) => scalar.text.len(),
            Content::Sequence(items) => items.iter().map(inner).sum(),
            Content::Mapping(fields) => fields.iter().map(|(key, value)| inner(key) + inner(value)).sum(),
        }
}

fn spell(tag: &Tag) -> String {
    match (tag.suffix_in_namespace("tag:yaml.org,2002:"), tag.to_string()) {
        (Some(standard), _) => format!("!!{standard}"),
        (None, local) if local.starts_with('!') => local,
        (None, global) => format!("!<{global}>"),
    }
}
