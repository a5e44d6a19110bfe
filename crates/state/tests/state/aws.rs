//! Where the endpoint, region and credentials come from. moto checks no signature, so the tests read the requests.

use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;

use crate::moto::{Fault, Relay, open, read_head, store, url, with_bucket};
use crate::sandbox::{fails_with, write};

/// The heads of two requests made under `config`, which ends in the selected profile.
async fn requests(config: &str) -> Vec<String> {
    let relay = Relay::start(|_| Fault::None).await;
    write(".aws/config", format!("{config}\nendpoint_url = http://{}\n", relay.address));
    let store = store("ann").await;
    for _ in 0..2 {
        store.names().await.unwrap();
    }
    relay.heads.lock().unwrap().clone()
}

#[track_caller]
fn assert_has(head: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| head.contains(part)), "{head}");
}

#[test]
fn the_named_profile_gives_keys_region_and_endpoint() {
    with_bucket(&[("AWS_PROFILE", "work")], async {
        fails_with(open(&url(), "ann", &[]).await.map(drop), "there is no AWS profile `work`");
        write(
            ".aws/credentials",
            "[work]\r\naws_access_key_id=WORK\r\naws_secret_access_key=s\r\naws_session_token=t=",
        );
        let config = "[default]\nregion = us-west-1\n[profile work]\nregion = eu-north-1\n; a = b\ns3 =\n  region = no";
        assert_has(&requests(config).await[0], &["Credential=WORK/", "/eu-north-1/s3/", "security-token: t=\r"]);
    });
}

#[test]
fn variables_come_before_files() {
    let variables = [("AWS_ACCESS_KEY_ID", "VARIABLE"), ("AWS_SECRET_ACCESS_KEY", "s"), ("AWS_REGION", "eu-west-3")];
    with_bucket(&variables, async {
        assert_has(&requests("[default]\nregion = us-west-1").await[0], &["Credential=VARIABLE/", "/eu-west-3/s3/"]);
    });
}

#[test]
fn a_credential_process_runs_again_only_when_its_answer_expires() {
    with_bucket(&[], async {
        write(".aws/credentials", "");
        for (year, second_key) in [(2000, "Credential=RUN2/"), (2999, "Credential=RUN1/")] {
            let answer = format!(r#""SecretAccessKey": "s", "Expiration": "{year}-01-01T00:00:00Z""#);
            write("runs", "");
            write("keys", format!(r#"echo >>runs; printf '{{"AccessKeyId": "RUN%s", {answer}}}' $(wc -l <runs)"#));
            assert_has(&requests("[default]\ncredential_process = sh keys").await[1], &[second_key]);
        }
    });
}

#[test]
fn without_credentials_there_is_no_client_to_ask_a_metadata_address() {
    with_bucket(&[("AWS_METADATA_ENDPOINT", "http://127.0.0.1:5001")], async {
        for (credentials, expected) in [
            ("", "no AWS credentials"),
            ("[default]\naws_access_key_id = HALF", "must be set together"),
            ("[default]\nrole_arn = arn:aws:iam::1:role/ops", "credential_process"),
        ] {
            write(".aws/credentials", credentials);
            fails_with(open(&url(), "ann", &[]).await.map(drop), expected);
        }
    });
}

#[test]
fn an_instance_role_is_used_on_request() {
    with_bucket(&[("SKEG_AWS_METADATA", "true"), ("AWS_METADATA_ENDPOINT", "http://127.0.0.1:5002")], async {
        write(".aws/credentials", "");
        let fake = TcpListener::bind("127.0.0.1:5002").await.unwrap();
        let keys = r#"{"AccessKeyId":"ROLE","SecretAccessKey":"s","Token":"t","Expiration":"2099-01-01T00:00:00Z"}"#;
        tokio::spawn(async move {
            for answer in ["token", "role", keys] {
                let (mut client, _) = fake.accept().await.unwrap();
                read_head(&mut client).await.unwrap();
                client.write_all(format!("HTTP/1.0 200 OK\r\n\r\n{answer}").as_bytes()).await.unwrap();
            }
        });
        assert_has(&requests("[default]").await[0], &["Credential=ROLE/"]);
    });
}
