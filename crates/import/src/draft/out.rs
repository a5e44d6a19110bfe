//! A value of the cluster file in the making, which knows where it came from.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::source::{Node, SECRET};

#[derive(Clone, Default)]
pub struct Out {
    pub(super) shape: Shape,
    pub(super) source: Option<Node>,
}

#[derive(Clone, Default)]
pub(super) enum Shape {
    /// Setting a field to this changes nothing.
    #[default]
    Nothing,
    Scalar(Value),
    List(Vec<Out>),
    Map(BTreeMap<String, Out>),
}

/// A mapping, less the values that are nothing.
macro_rules! map {
    ($($key:literal: $value:expr),* $(,)?) => {{
        let mut map = $crate::draft::Out::default();
        $(map.set($key, $value);)*
        map
    }};
}
pub(crate) use map;

impl Out {
    fn scalar(value: impl Into<Value>) -> Self {
        Self { shape: Shape::Scalar(value.into()), source: None }
    }

    pub fn empty_map() -> Self {
        Self { shape: Shape::Map(BTreeMap::new()), source: None }
    }

    /// The value, as made from `source`. If that is a single value, it counts as carried over once this is in the file.
    pub fn of(source: &Node, value: impl Into<Out>) -> Self {
        Self { source: Some(source.clone()), ..value.into() }
    }

    /// A copy of anything, with each value typed by its look. `on_secret` gets the dotted path of each secret.
    pub fn copy(node: &Node, path: &mut Vec<String>, on_secret: &mut dyn FnMut(&[String], &Node)) -> Self {
        let mut child = |step: String, child: &Node| {
            path.push(step);
            (Self::copy(child, path, on_secret), path.pop()).0
        };
        let shape = if node.is_map() {
            let entries = node.entries().iter().map(|(key, value)| (key.to_string(), child(key.to_string(), value)));
            Shape::Map(entries.filter(|(_, value)| !value.is_nothing()).collect())
        } else if node.is_list() {
            // An empty text keeps the place of a secret.
            let items = node.items().iter().enumerate().map(|(index, item)| child(index.to_string(), item).or(""));
            Shape::List(items.collect())
        } else if node.is_secret() {
            node.leave(SECRET);
            on_secret(path, node);
            Shape::Nothing
        } else {
            node.refuse_unset();
            Shape::Scalar(node.by_look())
        };
        Self { shape, source: Some(node.clone()) }
    }

    pub fn is_nothing(&self) -> bool {
        matches!(self.shape, Shape::Nothing)
    }

    /// Whether there is a value anywhere in it.
    pub fn has_content(&self) -> bool {
        matches!(self.shape, Shape::Scalar(_)) || self.children().any(Self::has_content)
    }

    pub fn or(self, other: impl Into<Out>) -> Self {
        if self.is_nothing() { other.into() } else { self }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Shape::Scalar(value) = &self.shape { value.as_str() } else { None }
    }

    pub fn items(&self) -> &[Out] {
        if let Shape::List(items) = &self.shape { items } else { &[] }
    }

    pub fn entries(&self) -> impl Iterator<Item = (&String, &Out)> {
        (if let Shape::Map(entries) = &self.shape { Some(entries) } else { None }).into_iter().flatten()
    }

    pub fn get(&self, path: &str) -> Option<&Out> {
        let found = path.split('.').try_fold(self, |out, key| match &out.shape {
            Shape::Map(entries) => entries.get(key),
            _ => None,
        });
        found.filter(|found| !found.is_nothing())
    }

    /// The field at a dotted path, which is made if it is missing.
    pub fn at(&mut self, path: &str) -> &mut Out {
        path.split('.').fold(self, Self::key)
    }

    pub fn key(&mut self, key: &str) -> &mut Out {
        if !matches!(self.shape, Shape::Map(_)) {
            std::mem::replace(self, Self::empty_map()).leave("a later setting replaces it");
        }
        let Shape::Map(entries) = &mut self.shape else { unreachable!("it was just made a mapping") };
        entries.entry(key.into()).or_default()
    }

    pub fn set(&mut self, path: &str, value: impl Into<Out>) {
        let value = value.into();
        if !value.is_nothing() {
            self.at(path).merge(value);
        }
    }

    /// Mappings are merged, and anything else is replaced.
    pub fn merge(&mut self, value: impl Into<Out>) {
        match (&mut self.shape, value.into()) {
            (_, Out { shape: Shape::Nothing, .. }) => {}
            (Shape::Map(entries), Out { shape: Shape::Map(more), .. }) => {
                more.into_iter().for_each(|(key, value)| entries.entry(key).or_default().merge(value));
            }
            (_, value) => {
                let is_same = !self.is_nothing() && self.json() == value.json();
                let old = std::mem::replace(self, value);
                if is_same { old.settle() } else { old.leave("another setting of the same thing wins") }
            }
        }
    }

    pub fn push(&mut self, item: impl Into<Out>) {
        match (&mut self.shape, item.into()) {
            (_, Out { shape: Shape::Nothing, .. }) => {}
            (Shape::List(items), item) => items.push(item),
            (_, item) => self.shape = Shape::List(vec![item]),
        }
    }

    pub fn pop(&mut self) {
        if let Shape::List(items) = &mut self.shape {
            items.pop();
        }
    }

    pub fn remove(&mut self, path: &str) -> Out {
        if self.get(path).is_some() { std::mem::take(self.at(path)) } else { Self::default() }
    }

    fn children(&self) -> impl Iterator<Item = &Out> {
        self.items().iter().chain(self.entries().map(|(_, value)| value))
    }

    /// Counts its sources as carried over: it is in the file, or its equal is.
    pub fn settle(&self) {
        self.source.iter().filter(|source| source.peek().is_some()).for_each(Node::take);
        self.children().for_each(Self::settle);
    }

    /// Lists its sources as not carried over.
    pub fn leave(&self, reason: &str) {
        match &self.source {
            Some(source) if !self.is_nothing() => source.leave(reason),
            _ => self.children().for_each(|child| child.leave(reason)),
        }
    }

    pub fn remark(&self, remark: &str) {
        self.origin().iter().for_each(|source| source.remark(remark));
    }

    /// Its source, or the first one within it.
    pub(super) fn origin(&self) -> Option<&Node> {
        self.source.as_ref().or_else(|| self.children().find_map(Self::origin))
    }

    pub fn json(&self) -> Value {
        match &self.shape {
            Shape::Nothing => Value::Null,
            Shape::Scalar(value) => value.clone(),
            Shape::List(items) => items.iter().map(Self::json).collect(),
            Shape::Map(entries) => {
                let given = entries.iter().filter(|(_, value)| !value.is_nothing());
                given.map(|(key, value)| (key.clone(), value.json())).collect()
            }
        }
    }
}

/// Its text.
impl From<&Node> for Out {
    fn from(node: &Node) -> Self {
        node.read().map_or_else(Self::default, |text| Self::of(node, text))
    }
}

impl From<Node> for Out {
    fn from(node: Node) -> Self {
        Self::from(&node)
    }
}

impl<T: Into<Out>> From<Option<T>> for Out {
    fn from(value: Option<T>) -> Self {
        value.map_or_else(Self::default, Into::into)
    }
}

impl<T: Into<Out>> FromIterator<T> for Out {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut list = Self::default();
        items.into_iter().for_each(|item| list.push(item));
        list
    }
}

macro_rules! scalars {
    ($($name:ty),*) => {$(
        impl From<$name> for Out {
            fn from(value: $name) -> Self {
                Self::scalar(value)
            }
        }
    )*};
}

scalars!(&str, String, bool, u64);
