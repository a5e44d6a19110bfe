//! The forms of names and addresses.

use std::net::{IpAddr, Ipv6Addr};

/// Whether `text` is not empty and has only ASCII letters, digits and `others`.
pub fn is_made_of(text: &str, others: &str) -> bool {
    !text.is_empty() && text.chars().all(|letter| letter.is_ascii_alphanumeric() || others.contains(letter))
}

/// Up to 63 letters, digits and `inner` characters, with a letter or digit at each end.
pub fn is_word(text: &str, inner: &str) -> bool {
    let is_inner = |letter| inner.contains(letter);
    text.len() <= 63 && is_made_of(text, inner) && !text.starts_with(is_inner) && !text.ends_with(is_inner)
}

pub fn is_dns_label(text: &str) -> bool {
    is_word(text, "-") && !text.contains(|letter: char| letter.is_ascii_uppercase())
}

pub fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_label)
}

/// Whether `text` looks like an IPv4 address. Resolvers read `010.0.1` as one, and not as the one that was meant.
pub fn is_numeric(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
}

/// An IP address, or a DNS name in either case.
pub fn is_host(text: &str) -> bool {
    text.parse::<IpAddr>().is_ok() || (is_dns_subdomain(&text.to_ascii_lowercase()) && !is_numeric(text))
}

/// In a URL or a jump host, the end of an IPv6 address without brackets would be taken for a port.
pub fn is_bare_ipv6(text: &str) -> bool {
    text.parse::<Ipv6Addr>().is_ok()
}

/// Splits `HOST`, `HOST:PORT` or `[IPV6]:PORT`, whatever the host.
pub fn split_port(text: &str) -> Option<(&str, Option<u16>)> {
    let (host, rest) = match text.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once(']').filter(|(host, _)| host.parse::<Ipv6Addr>().is_ok())?,
        None if is_bare_ipv6(text) => (text, ""),
        None => text.split_at(text.find(':').unwrap_or(text.len())),
    };
    if rest.is_empty() {
        return Some((host, None));
    }
    let port = rest.strip_prefix(':').filter(|port| is_numeric(port))?.parse().ok().filter(|&port| port != 0)?;
    Some((host, Some(port)))
}

/// Splits an IP address or a DNS name from its optional port.
pub fn host_and_port(text: &str) -> Option<(&str, Option<u16>)> {
    split_port(text).filter(|(host, _)| is_host(host))
}
