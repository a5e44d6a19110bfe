//! Strips what a pattern matches from one end of a value. `*` crosses `/`.

enum Token {
    Star,
    /// One character that is in one of the ranges or, if negated, in none.
    One {
        ranges: Vec<(char, char)>,
        negated: bool,
    },
}

/// A malformed pattern matches nothing.
pub(super) fn strip(value: &str, pattern: &str, suffix: bool, longest: bool) -> String {
    let Some(mut tokens) = tokens(pattern) else { return value.into() };
    let mut letters: Vec<_> = value.chars().collect();
    if suffix {
        tokens.reverse();
        letters.reverse();
    }
    // For each length, whether the tokens so far match that many letters.
    let mut matched: Vec<_> = (0..=letters.len()).map(|length| length == 0).collect();
    for token in &tokens {
        matched = match token {
            Token::Star => {
                let shortest = matched.iter().position(|matches| *matches).unwrap_or(usize::MAX);
                (0..matched.len()).map(|length| length >= shortest).collect()
            }
            Token::One { ranges, negated } => {
                let fits = |letter: &char| ranges.iter().any(|(low, high)| (low..=high).contains(&letter)) != *negated;
                let longer = matched.iter().zip(&letters).map(|(matches, letter)| *matches && fits(letter));
                std::iter::once(false).chain(longer).collect()
            }
        };
    }
    let mut lengths = (1..matched.len()).filter(|length| matched[*length]);
    let rest = letters[(if longest { lengths.next_back() } else { lengths.next() }).unwrap_or(0)..].iter();
    if suffix { rest.rev().collect() } else { rest.collect() }
}

fn tokens(pattern: &str) -> Option<Vec<Token>> {
    let (mut tokens, mut letters) = (Vec::new(), pattern.chars().peekable());
    let only = |letter| Token::One { ranges: vec![(letter, letter)], negated: false };
    while let Some(letter) = letters.next() {
        tokens.push(match letter {
            '*' => Token::Star,
            '?' => Token::One { ranges: Vec::new(), negated: true },
            '\\' => only(letters.next()?),
            '[' => {
                let (negated, mut ranges) = (letters.next_if_eq(&'^').is_some(), Vec::new());
                while letters.next_if_eq(&']').is_none() {
                    let low = letters.next()?;
                    ranges.push((low, if letters.next_if_eq(&'-').is_some() { letters.next()? } else { low }));
                }
                Token::One { ranges, negated }
            }
            letter => only(letter),
        });
    }
    Some(tokens)
}
