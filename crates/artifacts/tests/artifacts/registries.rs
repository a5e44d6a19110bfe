//! Logins, against a stand-in for a registry that wants tokens. The end-to-end tests use a real one with passwords.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};

use serde_json::json;
use skeg_artifacts::{Origin, Registries};
use skeg_spec::{Source, Spec};

use crate::site::{ARCH, NEW, Site, assert_fails};

/// `robot:secret`.
const LOGIN: &str = "Basic cm9ib3Q6c2VjcmV0";

/// `answer` gets its own host, a path and an authorization, and gives a status, a header and a body.
fn serve(
    answer: impl Fn(&str, &str, &str) -> (u16, String, &'static str) + Send + 'static,
) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (host, (seen, authorizations)) = (listener.local_addr().unwrap().to_string(), mpsc::channel());
    let own = host.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else { continue };
            let authorization = head.iter().find_map(|line| line.strip_prefix("authorization: ")).unwrap_or_default();
            _ = seen.send(authorization.to_owned());
            let (status, header, body) = answer(&own, path, authorization);
            _ = write!(stream, "HTTP/1.1 {status} \r\n{header}\r\nconnection: close\r\n\r\n{body}");
        }
    });
    (host, authorizations)
}

#[tokio::test]
async fn a_login_buys_a_token_and_neither_reaches_a_mirror_or_the_storage() {
    let site = Site::new();
    let files = site.server.url();
    let (mirror, at_mirror) = serve(|_, _, _| (401, "www-authenticate: Basic realm=\"any\"".into(), ""));
    let (storage, at_storage) = serve(move |_, path, _| match path.strip_prefix("/again") {
        Some(path) => (307, format!("location: {files}{}", path.replace("/team", "")), ""),
        None => (307, format!("location: /again{path}"), ""),
    });
    let (registry, _) = serve(move |own, path, authorization| match (path.strip_prefix("/token?"), authorization) {
        (Some("service=a%2Cb&scope=repository%3Ax%3Apull%2Cpush"), LOGIN) => {
            (200, "content-type: application/json".into(), r#"{"access_token": "granted"}"#)
        }
        (None, "Bearer granted") => (307, format!("location: http://{storage}{path}"), ""),
        _ => {
            let wants = format!(r#"realm="http://{own}/token", service="a,b",scope="repository:x:pull,push""#);
            (401, format!("www-authenticate: Bearer {wants}"), "")
        }
    });
    let password = site.path("password");
    let spec: Spec = serde_json::from_value(json!({
        "artifacts": {"imageRepository": format!("{registry}/team")},
        "registries": [{
            "host": registry, "plainHTTP": true, "mirrors": [format!("http://{mirror}")],
            "username": "robot", "passwordFile": password,
        }],
    }))
    .unwrap();
    let release = async |saved: &[u8]| {
        fs::write(&password, saved).unwrap();
        let registries = Registries::new(&spec, &Registries::read_files(&spec)?);
        let origin = Origin { registries, mirror: site.origin.mirror.clone(), ..Source::Upstream.into() };
        site.artifacts.release(&origin, NEW, ARCH).await
    };
    assert_fails(release(b" \n").await, "it is empty");
    assert_fails(release(b"wrong").await, "refuses the password of `robot`");

    let from_notepad: Vec<_> = "\u{feff}secret \r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(release(&from_notepad).await.unwrap().sandbox.reference, "registry.k8s.io/pause:3.10.1");
    for asked in [at_mirror, at_storage].map(|server| Vec::from_iter(server.try_iter())) {
        assert!(!asked.is_empty() && asked.iter().all(String::is_empty), "{asked:?}");
    }
}
