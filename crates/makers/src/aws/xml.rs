//! AWS's replies, as a tree of elements with text.

use anyhow::{Context, Result};
use quick_xml::escape::unescape;
use quick_xml::events::Event;

#[derive(Clone, Debug, Default)]
pub struct Xml {
    pub name: String,
    text: String,
    children: Vec<Xml>,
}

static ABSENT: Xml = Xml { name: String::new(), text: String::new(), children: Vec::new() };

impl Xml {
    /// The root element.
    pub fn parse(document: &str) -> Result<Self> {
        let mut reader = quick_xml::Reader::from_str(document);
        reader.config_mut().expand_empty_elements = true;
        let mut open: Vec<Self> = Vec::new();
        loop {
            match (reader.read_event()?, open.last_mut()) {
                (Event::Start(tag), _) => open.push(Self { name: tag.local_name().as_ref().into(), ..Self::default() }),
                (Event::Text(text), Some(element)) => element.text += &text,
                (Event::GeneralRef(name), Some(element)) => element.text += &unescape(&format!("&{};", &*name))?,
                (Event::End(_), _) => {
                    let ended = open.pop().context("an element ends twice")?;
                    let Some(parent) = open.last_mut() else { return Ok(ended) };
                    parent.children.push(ended);
                }
                (Event::Eof, _) => anyhow::bail!("it is not a whole XML document"),
                _ => {}
            }
        }
    }

    /// The first element at a path such as `placement/tenancy`, or else an empty one.
    pub fn at(&self, path: &str) -> &Self {
        let steps = path.split('/').filter(|name| !name.is_empty());
        steps.fold(self, |element, name| element.children.iter().find(|child| child.name == name).unwrap_or(&ABSENT))
    }

    pub fn text(&self, path: &str) -> &str {
        self.at(path).text.trim()
    }

    pub fn items(&self, path: &str) -> &[Self] {
        &self.at(path).children
    }

    /// Of something in EC2.
    pub fn tag(&self, key: &str) -> &str {
        self.items("tagSet").iter().find(|tag| tag.text("key") == key).map_or("", |tag| tag.text("value"))
    }
}
