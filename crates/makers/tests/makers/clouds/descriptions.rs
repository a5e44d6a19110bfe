//! Checks recorded calls against the clouds' own descriptions of their interfaces.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::emulated::{Reply, Request, venv};

fn read(path: &Path) -> Value {
    let output = Command::new("zcat").arg(path).output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Also refuses fields that the schema does not have.
fn check_value(api: &Value, schema: &Value, value: &Value, at: &str, faults: &mut BTreeSet<String>) {
    if let Some(reference) = schema["$ref"].as_str() {
        return check_value(api, api.pointer(&reference[1..]).unwrap(), value, at, faults);
    }
    if value.is_null() && schema["nullable"] == true {
        return;
    }
    items(&schema["allOf"]).iter().for_each(|part| check_value(api, part, value, at, faults));
    let fits = match schema["type"].as_str() {
        Some("object") => value.is_object(),
        Some("array") => value.is_array(),
        Some("string") => value.is_string(),
        Some("integer") => value.is_i64(),
        Some("number") => value.is_number(),
        Some("boolean") => value.is_boolean(),
        _ => true,
    };
    let is_below = schema["minimum"].as_f64().zip(value.as_f64()).is_some_and(|(least, value)| value < least);
    if !fits || is_below || (schema["enum"].is_array() && !items(&schema["enum"]).contains(value)) {
        faults.insert(format!("{at} cannot be {value}"));
    }
    let missing = items(&schema["required"]).iter().filter(|name| value.get(name.as_str().unwrap()).is_none());
    faults.extend(missing.map(|name| format!("{at} lacks {name}")));
    items(value).iter().for_each(|item| check_value(api, &schema["items"], item, at, faults));
    for (name, field) in value.as_object().filter(|_| schema["properties"].is_object()).into_iter().flatten() {
        match schema["properties"].get(name) {
            Some(schema) => check_value(api, schema, field, &format!("{at}.{name}"), faults),
            None => _ = faults.insert(format!("{at} has no field {name}")),
        }
    }
}

pub fn check_hetzner(exchanges: &[(Request, Reply)]) {
    let api = read(&Path::new(&std::env::var("SKEG_REFERENCE").unwrap()).join("hetzner-cloud/hcloud.json.gz"));
    let (mut faults, mut operations) = (BTreeSet::new(), BTreeSet::new());
    for (request, (status, reply)) in exchanges {
        let path: Vec<_> =
            request.path.split('/').map(|part| if part.parse::<u64>().is_ok() { "{id}" } else { part }).collect();
        let (operation, at) = (&api["paths"][path.join("/")][request.method.to_lowercase()], request.title());
        assert!(operation.is_object() && operation["deprecated"] != true, "there is no {at}");
        for (name, _) in &request.parameters {
            let is_known = items(&operation["parameters"]).iter().any(|parameter| parameter["name"] == *name);
            faults.extend((!is_known).then(|| format!("{at} has no parameter {name}")));
        }
        let class = if *status < 400 { status.to_string() } else { format!("{}xx", status / 100) };
        for (body, described) in [(&request.body, &operation["requestBody"]), (reply, &operation["responses"][class])] {
            let schema = &described["content"]["application/json"]["schema"];
            assert_eq!(body.is_empty(), schema.is_null(), "{at} with {body}");
            check_value(&api, schema, &serde_json::from_str(body).unwrap_or_default(), &at, &mut faults);
        }
        operations.insert(at);
    }
    println!("{} calls of {} operations", exchanges.len(), operations.len());
    assert!(faults.is_empty() && !operations.is_empty(), "{faults:#?}");
}

/// Takes out of `left` the parameters that `shape` has at `name`. False if there are none.
fn take(model: &Value, shape: &Value, name: &str, left: &mut Vec<(String, String)>) -> bool {
    let (shape, is_ec2) = (&model["shapes"][shape["shape"].as_str().unwrap()], model["metadata"]["protocol"] == "ec2");
    if !left.iter().any(|(key, _)| key.starts_with(name)) {
        return false;
    }
    match shape["type"].as_str().unwrap() {
        "structure" => {
            let mut given = Vec::new();
            for (member, inner) in shape["members"].as_object().unwrap() {
                let own = inner["queryName"].as_str().or(inner["locationName"].as_str()).unwrap_or(member);
                let key = format!("{name}.{}{}", own[..1].to_uppercase(), &own[1..]);
                given.extend(take(model, inner, key.trim_start_matches('.'), left).then(|| Value::from(&**member)));
            }
            assert!(
                given.is_empty() || items(&shape["required"]).iter().all(|it| given.contains(it)),
                "{name} has only {given:?}"
            );
            !given.is_empty()
        }
        "list" => {
            let item = |number| format!("{name}{}.{number}", if is_ec2 { "" } else { ".member" });
            (1..).take_while(|number| take(model, &shape["member"], &item(*number), left)).count() > 0
        }
        _ => {
            let Some(at) = left.iter().position(|(key, _)| key == name) else { return false };
            let (_, value) = left.remove(at);
            let size = if shape["type"] == "string" { value.len() as u64 } else { value.parse().unwrap_or(0) };
            let is_within =
                (shape["min"].as_u64().unwrap_or(0)..=shape["max"].as_u64().unwrap_or(u64::MAX)).contains(&size);
            assert!(
                is_within && (shape["enum"].is_null() || items(&shape["enum"]).contains(&(*value).into())),
                "{name} is {value}"
            );
            true
        }
    }
}

/// Against the service models that come with moto. It lets much pass that AWS would not.
pub fn check_aws(exchanges: &[(Request, Reply)]) {
    let python = venv().join("lib").read_dir().unwrap().next().unwrap().unwrap().path();
    let models = ["ec2/2016-11-15", "elbv2/2015-12-01"];
    let models = models.map(|it| read(&python.join(format!("site-packages/botocore/data/{it}/service-2.json.gz"))));
    for (request, _) in exchanges {
        let model = models.iter().find(|model| model["metadata"]["apiVersion"] == request.get("Version")).unwrap();
        let scope = format!("/{}/aws4_request", model["metadata"]["endpointPrefix"].as_str().unwrap());
        assert!(request.headers["authorization"].contains(&scope));
        let mut left = request.parameters[2..].to_vec();
        take(model, &model["operations"][request.get("Action")]["input"], "", &mut left);
        assert_eq!(left, [], "{} does not take these", request.get("Action"));
    }
}
