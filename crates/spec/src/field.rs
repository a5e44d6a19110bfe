//! The path to a value in a cluster, such as `spec.workers[0].name`.

use std::fmt;
use std::rc::Rc;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Field(Vec<Step>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Step {
    Key(Rc<str>),
    Index(usize),
}

impl Field {
    /// The field at a dotted path below `spec`.
    pub fn spec(path: &str) -> Self {
        path.split('.').fold(Self::default().key("spec"), |field, key| field.key(key))
    }

    pub fn key(&self, key: &str) -> Self {
        self.then(Step::Key(key.into()))
    }

    pub fn index(&self, index: usize) -> Self {
        self.then(Step::Index(index))
    }

    /// The items of the list at this field, each with its own field.
    pub fn items<'a, T>(&self, items: &'a [T]) -> impl Iterator<Item = (Self, &'a T)> + use<'a, T> {
        let list = self.clone();
        items.iter().enumerate().map(move |(index, item)| (list.index(index), item))
    }

    pub fn steps(&self) -> &[Step] {
        &self.0
    }

    fn then(&self, step: Step) -> Self {
        Self(self.0.iter().cloned().chain([step]).collect())
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let is_word = |key: &str| {
            (1..64).contains(&key.len())
                && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        for (depth, step) in self.0.iter().enumerate() {
            match step {
                Step::Key(key) if is_word(key) => write!(f, "{}{key}", if depth == 0 { "" } else { "." })?,
                Step::Key(key) => write!(f, "[{}]", crate::invalid::quoted(key))?,
                Step::Index(index) => write!(f, "[{index}]")?,
            }
        }
        Ok(())
    }
}
