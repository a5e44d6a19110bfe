//! Guesses what a wrong name was meant to be.

use crate::schema::shape::{CLUSTER, Record, Shape};

/// The one of `known` that `typed` is a likely slip for.
pub fn closest<'a>(typed: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let fold =
        |name: &str| name.chars().take(64).filter(|letter| !"-_".contains(*letter)).collect::<String>().to_lowercase();
    let typed = fold(typed);
    let distances = known.map(|name| (strsim::osa_distance(&typed, &fold(name)), name));
    distances.filter(|(distance, name)| *distance <= (name.len() / 4).clamp(1, 3)).min().map(|(_, name)| name)
}

/// Advice on a field that `record` lacks and that resembles none of its own.
pub fn stray_field(name: &str, record: &Record) -> String {
    let mut homes = Vec::new();
    find_homes(name, &CLUSTER, "", &mut homes);
    if (1..=3).contains(&homes.len()) { format!("`{name}` belongs at {}", homes.join(" or ")) } else { fields(record) }
}

pub fn fields(record: &Record) -> String {
    format!("the fields here are: {}", record.names().collect::<Vec<_>>().join(", "))
}

fn find_homes(name: &str, shape: &Shape, path: &str, homes: &mut Vec<String>) {
    match shape {
        Shape::List(items) => find_homes(name, items, &format!("{path}[]"), homes),
        Shape::Record(record) => {
            for property in &record.properties {
                let path = if path.is_empty() { property.name.clone() } else { format!("{path}.{}", property.name) };
                find_homes(name, &property.shape, &path, homes);
                if property.name == name {
                    homes.push(if path == name { "the top level".into() } else { path });
                }
            }
        }
        _ => {}
    }
}
