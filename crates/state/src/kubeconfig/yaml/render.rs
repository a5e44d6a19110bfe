//! From a tree to text, laid out as kubectl does it.

use anyhow::{Result, ensure};

use super::{Comment, Content, Document, Node, Scalar};

struct Writer<'a> {
    output: String,
    line: String,
    /// The highest number of a scalar on `line`.
    reached: usize,
    /// Those not written yet. One whose scalar has gone moves to the next.
    comments: &'a [Comment],
}

impl Document {
    /// Fails rather than produce text that reads back as something else.
    pub fn render(&self) -> Result<String> {
        let mut writer = Writer { output: String::new(), line: String::new(), reached: 0, comments: &self.comments };
        writer.node(&self.root, 0, false);
        writer.reached = usize::MAX;
        writer.end_line(0);
        let faithful = Self::parse(&writer.output).is_ok_and(|again| again.root == self.root);
        ensure!(faithful, "it uses YAML that skeg cannot write back unchanged");
        Ok(writer.output)
    }
}

impl Writer<'_> {
    /// Continues the current line, and leaves the last one open.
    fn node(&mut self, node: &Node, indent: usize, after_key: bool) {
        if let Some(tag) = &node.tag {
            self.word(tag);
        }
        let starts_below = after_key || node.tag.is_some();
        match &node.content {
            Content::Scalar(Scalar { text, bare, number }) => {
                self.reached = self.reached.max(*number);
                self.word(&if *bare { text.clone() } else { quote(text) });
            }
            Content::Sequence(items) if items.is_empty() => self.word("[]"),
            Content::Mapping(fields) if fields.is_empty() => self.word("{}"),
            Content::Sequence(items) => {
                let indent = if after_key { indent - 2 } else { indent };
                for (position, item) in items.iter().enumerate() {
                    if position > 0 || starts_below {
                        self.end_line(indent);
                    }
                    self.word("-");
                    self.node(item, indent + 2, false);
                }
            }
            Content::Mapping(fields) => {
                for (position, (key, value)) in fields.iter().enumerate() {
                    if position > 0 || starts_below {
                        self.end_line(indent);
                    }
                    self.node(key, indent, false);
                    self.line.push(':');
                    self.node(value, indent + 2, true);
                }
            }
        }
    }

    fn word(&mut self, word: &str) {
        if !self.line.is_empty() && !self.line.ends_with(' ') {
            self.line.push(' ');
        }
        self.line.push_str(word);
    }

    fn end_line(&mut self, next_indent: usize) {
        let mut line = std::mem::replace(&mut self.line, " ".repeat(next_indent));
        let margin = " ".repeat(line.len() - line.trim_start_matches(' ').len());
        let (due, later) = self.comments.split_at(self.comments.partition_point(|next| next.scalar <= self.reached));
        self.comments = later;
        for Comment { text, trailing, .. } in due {
            if *trailing {
                line += &format!(" #{text}");
            } else {
                self.output += &format!("{margin}#{text}\n");
            }
        }
        self.output += &line;
        self.output.push('\n');
    }
}

fn quote(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '\n' => "\\n".into(),
        // YAML 1.1 reads the first two as line breaks, and allows the others only when escaped.
        c if c.is_control() || "\u{2028}\u{2029}\u{feff}\u{fffe}\u{ffff}".contains(c) => format!("\\u{:04x}", c as u32),
        c => c.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
