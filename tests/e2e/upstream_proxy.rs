//! A company's network, with Squid as the way out.

use std::io::Write;

use base64::{Engine, prelude::BASE64_STANDARD};
use lab::address::{OTHER, PRIVATE, WEB};
use lab::internet::ResponseCode;
use lab::{Lab, Process, USER_ID};

use crate::{lab, text};

const PASSWORD: &str = "p@ss/word";
const RULES: &str = "
    allow:
      - {host: \"*.example.com\", ports: [80, 443, 2200]}
      - {host: wiki.example.com, private: true}";

fn url(password: &str) -> String {
    format!("http://me:{}@{OTHER}:3128", password.replace('@', "%40").replace('/', "%2F"))
}

/// Squid wants the password, and tunnels to no port 80. It knows the names from a file of its own.
fn company() -> (Lab, Process) {
    let lab = lab(&[]);
    lab.openshell("provider add anthropic").input("sk-ant-real").ok();
    lab.policy(&(lab::Install::policy_text("lab", RULES) + "providers: [anthropic]\n"));
    let hash = lab.command("openssl passwd -apr1").arg(PASSWORD).ok();
    let users = lab.write("users", format!("me:{hash}\n"));
    let hosts = lab.write("hosts", format!("{WEB} good.example.com api.anthropic.com\n"));
    let settings = format!(
        "http_port 3128\npid_filename none\ncache_log /dev/null\naccess_log stdio:{}\nhosts_file {}
        auth_param basic program /usr/lib/squid/basic_ncsa_auth {}
        acl known proxy_auth REQUIRED\nacl plain port 80\nhttp_access deny CONNECT plain\nhttp_access allow known
        cache deny all\ncache_mem 0\npinger_enable off\nshutdown_lifetime 0 seconds\nvisible_hostname squid\n",
        lab.root().join(lab::USER).join("access.log").display(),
        hosts.display(),
        users.display()
    );
    // Its shared memory has a fixed name, which parallel labs must not share.
    let far = &lab.internet.machine;
    far.command("mount -t tmpfs tmpfs /dev/shm").ok();
    let squid = far.command("squid -N -f").arg(lab.write("squid.conf", settings)).uid(USER_ID).spawn();
    far.wait_for_port(3128);
    (lab, squid)
}

fn carried(lab: &Lab) -> String {
    std::fs::read_to_string(lab.root().join(lab::USER).join("access.log")).unwrap()
}

#[track_caller]
fn assert_all_goes_through(lab: &Lab) {
    lab.internet.tcp(2200, |mut stream| stream.write_all(b"greeting\n"));
    for scheme in ["https", "http"] {
        assert_eq!(
            lab.run(&format!("curl -fsS {scheme}://good.example.com/")).ok(),
            "hello from good.example.com"
        );
    }
    lab.python("assert read_until(connect('good.example.com', 2200), b'\\n') == b'greeting\\n'").ok();
    lab.sh("curl -fsS -H \"x-api-key: $ANTHROPIC_API_KEY\" https://api.anthropic.com/").ok();
    lab.run("curl -fsS https://bad.example.org/").fails();
    let requests = lab.internet.requests();
    assert_eq!(requests[2].header("x-api-key"), Some("sk-ant-real"));
    assert!(requests.iter().all(|request| request.header("proxy-authorization").is_none()));
    for target in
        ["good.example.com:443", "http://good.example.com/", "good.example.com:2200", "api.anthropic.com:443"]
    {
        lab::eventually(target, || carried(lab).contains(&format!(" {target} me ")));
    }
    assert!(!carried(lab).contains("bad.example.org"));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn tls_http_streams_and_keys_go_through_it() {
    let (lab, _squid) = company();
    lab.write_home("config.yaml", format!("upstream_proxy: {}\n", url(PASSWORD)));
    assert_all_goes_through(&lab);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn it_serves_a_host_that_cannot_resolve_outside_names() {
    for code in [Some(ResponseCode::NXDomain), Some(ResponseCode::Refused), None] {
        let (lab, _squid) = company();
        lab.write_home("config.yaml", format!("upstream_proxy: {}\n", url(PASSWORD)));
        match code {
            Some(code) => ["good.example.com", "api.anthropic.com"]
                .iter()
                .for_each(|name| lab.internet.dns.fail(name, code)),
            // A name server that never answers.
            None => lab.host.write_etc("resolv.conf", &format!("nameserver {}\n", lab::address::DEAD)),
        }
        assert_all_goes_through(&lab);
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_environment_names_it_and_its_exceptions_and_internal_hosts_go_direct() {
    let (lab, _squid) = company();
    lab.internet.dns.set("wiki.example.com", &[PRIVATE]);
    lab.internet.dns.set("sly.example.com", &[PRIVATE]);
    let urls = "https://a.direct.example.com/ https://wiki.example.com/ https://good.example.com/";
    let curl = lab.run(&format!("curl -fsS --fail-early {urls}"));
    curl.env("HTTPS_PROXY", url(PASSWORD)).env("NO_PROXY", "localhost, *.direct.example.com").ok();
    lab.run("curl -fsS https://sly.example.com/").fails();
    assert_eq!(lab.denied("sly.example.com", 443)["rule"], "guard.internal-address");
    lab::eventually("Squid logs it", || carried(&lab).contains("good.example.com"));
    assert_eq!(carried(&lab).lines().count(), 1);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_wrong_password_is_reported_and_nothing_goes_direct() {
    let (lab, _squid) = company();
    lab.write_home("config.yaml", format!("upstream_proxy: {}\n", url("mistaken")));
    lab.run("curl -fsS https://good.example.com/").fails();
    assert!(text(&lab.allowed("good.example.com", 443), "error").contains("407"));
    lab.run("curl -sS http://good.example.com/").exits(0).says("the upstream proxy answered 407");
    assert!(lab.internet.requests().is_empty());
    assert!(!lab.openshell("logs policy --json").ok().contains("mistaken"));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn its_password_does_not_come_back_in_an_echo_or_an_error_page() {
    let (lab, _squid) = company();
    lab.write_home("config.yaml", format!("upstream_proxy: {}\n", url(PASSWORD)));
    lab.internet.dns.fail("gone.example.com", ResponseCode::NXDomain);
    let encoded = BASE64_STANDARD.encode(format!("me:{PASSWORD}"));
    for request in ["-X TRACE -H Max-Forwards:0 http://good.example.com/", "http://gone.example.com/"] {
        let reply = lab.run(&format!("curl -isS {request}")).ok();
        assert!(!reply.contains(&encoded[..12]) && reply.contains("the upstream proxy answered"), "{reply}");
    }
}
