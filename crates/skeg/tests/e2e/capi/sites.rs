//! Repositories on GitHub and GitLab, played by a server on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::json;

use super::releases::{components, metadata};
use super::{assert_says, capi};
use crate::lab::{self, Hosts};

/// The status, further headers and body for a request that comes for the `tries`th time.
fn answer(target: &str, token: Option<&str>, tries: usize) -> (u16, String, String) {
    let found = |body: String| (200, String::new(), body);
    let releases = |tags: &[&str]| {
        json!(tags.iter().map(|tag| json!({"tag_name": tag, "draft": *tag == "v9.0.0"})).collect::<Vec<_>>())
    };
    let file = |version: &str, name: &str| match name {
        "metadata.yaml" => found(metadata(&[(1, 10, "v1beta2")])),
        _ => found(components("web", version, &[])),
    };
    match (&target.split('/').skip(1).collect::<Vec<_>>()[..], token) {
        (["api", "v3", "repos", "org", "open", "releases?per_page=100&page=1"], _) => (
            200,
            "Link: <elsewhere>; rel=\"next\"\r\n".into(),
            releases(&["v9.0.0", "v2.0.0-rc.1", "nightly", "v1.11.0", "v1.9.0"]).to_string(),
        ),
        (["api", "v3", "repos", "org", "open", "releases?per_page=100&page=2"], _) => match tries {
            1 => (429, "Retry-After: 0\r\n".into(), String::new()),
            2 => (502, String::new(), String::new()),
            _ => found(releases(&["v1.10.0"]).to_string()),
        },
        (["org", "open", "releases", "download", version @ "v1.10.0", name], _) => {
            (302, format!("Location: /storage/{version}/{name}\r\n"), String::new())
        }
        (["storage", version, name], _) => file(version, name),
        (["api", "v3", "repos", "org", "busy", _], _) => {
            (403, "X-RateLimit-Remaining: 0\r\nX-RateLimit-Reset: 99999999999\r\n".into(), String::new())
        }
        (["api", "v3", "repos", "org", "private", "releases", "tags", "v1.10.1"], Some("hub-token")) => {
            found(json!({"tag_name": "v1.10.1", "assets": [{"id": 7, "name": "c.yaml"}]}).to_string())
        }
        (["api", "v3", "repos", "org", "private", "releases", "assets", "7"], Some("hub-token")) => {
            file("v1.10.1", "c.yaml")
        }
        (["api", "v3", "repos", "org", "open", "contents", "docs", "t.yaml?ref=main"], _) => {
            found("kind: ${KIND:=Page}".into())
        }
        (["api", "v4", "projects", "a%2Fb", "packages", "generic", "p", version, name], Some("lab-token")) => {
            file(version, name)
        }
        (["api", "v4", ..], _) => (401, String::new(), String::new()),
        _ => (404, String::new(), String::new()),
    }
}

#[test]
fn releases_come_from_github_and_gitlab_through_pages_limits_and_logins() {
    lab::run(Hosts::none(), |lab| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let site = format!("http://{}", listener.local_addr().unwrap());
        let seen = Arc::new(Mutex::new(Vec::<(String, Option<String>)>::new()));
        let requests = seen.clone();
        let providers = [
            ("open", format!("{site}/org/open/releases/latest/c.yaml")),
            ("busy", format!("{site}/org/busy/releases/latest/c.yaml")),
            ("private", format!("{site}/org/private/releases/v1.10.1/c.yaml")),
            ("lab", format!("{site}/api/v4/projects/a%2Fb/packages/generic/p/v1.10.2/c.yaml")),
            ("plain", "http://example.invalid/org/open/releases/latest/c.yaml".into()),
        ];
        let config = json!({"providers": providers.map(|(name, url)| json!({"name": name, "type": "AddonProvider", "url": url}))});
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let head: Vec<_> =
                    BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
                let target = head[0].split(' ').nth(1).unwrap();
                let token = head.iter().find_map(|line| line.strip_prefix("authorization: Bearer "));
                let mut requests = requests.lock().unwrap();
                requests.push((target.into(), token.map(Into::into)));
                let (status, headers, body) = match target {
                    "/clusterctl.yaml" => (200, String::new(), config.to_string()),
                    _ => answer(target, token, requests.iter().filter(|(earlier, _)| earlier == target).count()),
                };
                _ = write!(
                    stream,
                    "HTTP/1.1 {status} X\r\nConnection: close\r\n{headers}Content-Length: {}\r\n\r\n{body}",
                    body.len()
                );
            }
        });
        let run = |words: &str| {
            let command = capi(lab, words).words(&format!("-v --config {site}/clusterctl.yaml"));
            command.env("GITHUB_TOKEN", "not-for-this-site").env("NO_PROXY", "127.0.0.1").env("no_proxy", "127.0.0.1")
        };
        let describe = |name: &str| run(&format!("generate provider --describe --addon {name}"));

        // A draft, a pre-release, another tag and a release without files all lose to what is on the second page.
        let open = describe("open").exits(0);
        assert_says(&(open.stdout + &open.stderr), &["Version:            v1.10.0", "rate limit"]);
        assert_says(&describe("busy").exits(1).stderr, &["rate limit", "set GH_ENTERPRISE_TOKEN"]);
        assert_says(&describe("private").exits(2).stderr, &["no release v1.10.1"]);
        let private = describe("private").env("GH_ENTERPRISE_TOKEN", "hub-token").exits(0);
        assert!(private.stdout.contains("web-system") && !private.stderr.contains("hub-token"));
        assert_says(&describe("lab").exits(1).stderr, &["401", "set GITLAB_ACCESS_TOKEN"]);
        assert_says(&describe("lab").env("GITLAB_ACCESS_TOKEN", "lab-token").ok(), &["v1.10.2"]);
        assert_says(&describe("plain").exits(2).stderr, &["must use https"]);
        assert_eq!(run(&format!("generate yaml --from {site}/org/open/blob/main/docs/t.yaml")).ok(), "kind: Page");
        assert!(seen.lock().unwrap().iter().all(|(_, token)| token.as_deref() != Some("not-for-this-site")));
    });
}
