//! Who the dashboard's API answers, and what each may do.

use lab::Lab;

use crate::{lab, text};

fn status(lab: &Lab, token: &str, extra: &[&str]) -> String {
    let url = text(&lab.openshell("status --json").json(), "dashboard").replace("dashboard", "api/rules");
    let curl =
        lab.command("curl -s -o /dev/null -w %{http_code} -H").arg(format!("Authorization: Bearer {token}"));
    extra.iter().fold(curl, |curl, word| curl.arg(word)).arg(url).ok()
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn only_our_token_on_an_admin_origin_changes_anything() {
    let lab = lab(&[]);
    lab.write_home("config.yaml", "admin_origin: https://admin.example.com\n");
    let signed_in =
        lab.openshell("dashboard --json").env("OPENCLAW_GATEWAY_TOKEN", "the-agents-token").json();
    let ours = text(&signed_in, "token");
    let change = |token: &str, headers: &[&str]| {
        let headers = headers.iter().flat_map(|header| ["-H", header]);
        let body = ["--json", r#"{"action": "allow", "target": "new.example.com", "apply": true}"#];
        status(&lab, token, &headers.chain(body).collect::<Vec<_>>())
    };
    assert_eq!(
        [status(&lab, "", &[]), status(&lab, "wrong", &[]), status(&lab, "the-agents-token", &[])],
        ["401", "401", "200"]
    );
    assert_eq!(change("the-agents-token", &[]), "403");
    for header in [
        "Host: rebound.example.com:18700",
        "Origin: http://127.0.0.1:18789",
        "X-Forwarded-Host: site.example.com",
        "Sec-Fetch-Site: cross-site",
    ] {
        assert_eq!(change(ours, &[header]), "403", "{header}");
    }
    lab.openshell("policy check new.example.com").exits(1);
    assert_eq!(change(ours, &["Host: admin.example.com", "Origin: https://admin.example.com"]), "200");
    lab.openshell("policy check new.example.com").ok();
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_viewer_that_never_reads_holds_up_no_connection() {
    let lab = lab(&[]);
    lab.write_home("config.yaml", "log: {events_per_second: 100000}\n");
    let token = text(&lab.openshell("dashboard --view --json").json(), "token").to_owned();
    let mut viewer = lab.host.enter(|| std::net::TcpStream::connect("127.0.0.1:18700").unwrap());
    let request =
        format!("GET /openShell/api/stream HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\n\r\n");
    std::io::Write::write_all(&mut viewer, request.as_bytes()).unwrap();
    // Far more than the socket's buffers hold.
    lab.python(
        "for n in range(15000): assert http(f'{\"x\" * 60}.{\"y\" * 60}.n{n}.example.com', OTHER) == 403",
    )
    .timeout(lab::PATIENCE * 8)
    .ok();
    assert_eq!(crate::total(&lab.decisions("deny")), 15000);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn half_a_request_does_not_allow_the_whole_host() {
    let lab = lab(&[]);
    let signed_in = lab.openshell("dashboard --json").json();
    for half in [r#""method": "GET""#, r#""path": "/a""#] {
        let body = format!(r#"{{"action": "allow", "target": "new.example.com", {half}, "apply": true}}"#);
        assert_eq!(status(&lab, text(&signed_in, "token"), &["--json", &body]), "400");
    }
    lab.openshell("policy check new.example.com --method PUT --path /b").exits(1);
}
