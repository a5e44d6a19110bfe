//! YAML in the order of its text, which is the order of a SOPS file's checksum.

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

pub enum Tree {
    Leaf(Value),
    List(Vec<Tree>),
    Map(Vec<(String, Tree)>),
}

impl Tree {
    /// Makes a value of what `leaf` makes of each leaf and its path. Where that is `None`, the leaf is left out.
    pub fn map(
        self,
        path: &str,
        leaf: &mut impl FnMut(&str, Value) -> anyhow::Result<Option<Value>>,
    ) -> anyhow::Result<Option<Value>> {
        match self {
            Self::Leaf(value) => leaf(path, value),
            Self::List(items) => {
                let items = items.into_iter().filter_map(|item| item.map(path, leaf).transpose());
                items.collect::<anyhow::Result<_>>().map(Some)
            }
            Self::Map(fields) => {
                let mut made = serde_json::Map::new();
                for (key, field) in fields {
                    made.extend(field.map(&format!("{path}{key}:"), leaf)?.map(|value| (key, value)));
                }
                Ok(Some(made.into()))
            }
        }
    }
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Any)
    }
}

struct Any;

macro_rules! leaves {
    ($($method:ident: $kind:ty),*) => {$(
        fn $method<E: Error>(self, value: $kind) -> Result<Tree, E> {
            Ok(Tree::Leaf(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for Any {
    type Value = Tree;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("YAML")
    }

    leaves!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E: Error>(self) -> Result<Tree, E> {
        Ok(Tree::Leaf(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Tree, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Tree::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Tree, A::Error> {
        std::iter::from_fn(|| fields.next_entry().transpose()).collect::<Result<_, _>>().map(Tree::Map)
    }
}
