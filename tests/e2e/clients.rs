//! Unmodified programs work with no proxy variable and no flag, and are held to the policy.

use lab::Lab;
use lab::internet::Response;

use crate::lab;

const HELLO: &str = "hello from good.example.com";

#[track_caller]
fn assert_only_good_passed(lab: &Lab, port: u16) {
    lab.allowed("good.example.com", port);
    lab.denied("bad.example.com", port);
    lab.internet.assert_never_saw("bad.example.com");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn curl_works_over_https_and_http() {
    let lab = lab(&["good.example.com:80, 443"]);
    for (scheme, port, protocol) in [("https", 443, "tls"), ("http", 80, "http")] {
        assert_eq!(lab.run(&format!("curl -fsS {scheme}://good.example.com/")).ok(), HELLO);
        lab.run(&format!("curl -fsS {scheme}://bad.example.com/")).fails();
        assert_only_good_passed(&lab, port);
        assert_eq!(lab.allowed("good.example.com", port)["protocol"], protocol);
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn git_clones() {
    let lab = lab(&["good.example.com"]);
    lab.internet.route("/repo.git/", crate::repository(&lab, "/repo.git/"));
    assert_eq!(
        lab.sh("git clone -q https://good.example.com/repo.git copy && cat copy/README").ok(),
        "cloned"
    );
    lab.run("git clone -q https://bad.example.com/repo.git other").fails();
    assert_only_good_passed(&lab, 443);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn node_fetches_and_opens_a_websocket() {
    let lab = lab(&["good.example.com"]);
    let script = r#"
        const echo = (host) => new Promise((resolve) => {
            const socket = new WebSocket(`wss://${host}/`);
            socket.onopen = () => socket.send("echoed");
            socket.onmessage = (message) => { resolve(message.data); socket.close(); };
            socket.onerror = () => resolve("refused");
        });
        for (const host of ["good.example.com", "bad.example.com"]) {
            const body = await fetch(`https://${host}/`).then((reply) => reply.text(), () => "refused");
            console.log(body.trim(), await echo(host));
        }"#;
    lab.write("client.mjs", script);
    let node = lab.run("env NODE_EXTRA_CA_CERTS=ca.pem node client.mjs");
    assert_eq!(node.ok(), format!("{HELLO} echoed\nrefused refused"));
    assert_only_good_passed(&lab, 443);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn python_works() {
    let lab = lab(&["good.example.com"]);
    let script = "
        from urllib.request import urlopen
        get = lambda host: urlopen(f'https://{host}/', context=tls_context()).read().decode()
        print(get('good.example.com') + attempt(lambda: get('bad.example.com')).reason)";
    assert_eq!(lab.python(script).ok(), format!("{HELLO}\nTLSV1_ALERT_ACCESS_DENIED"));
    assert_only_good_passed(&lab, 443);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn java_works() {
    let lab = lab(&["good.example.com"]);
    lab.write("Fetch.java", include_str!("fixtures/Fetch.java"));
    let java = lab.run("java Fetch.java https://good.example.com/ https://bad.example.com/");
    assert_eq!(java.ok(), format!("{HELLO}\nrefused"));
    assert_only_good_passed(&lab, 443);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_static_musl_binary_works() {
    let lab = lab(&["good.example.com:80"]);
    lab.write("fetch.c", include_str!("fixtures/fetch.c"));
    lab.command("musl-gcc -static -o fetch fetch.c").ok();
    lab.run("./fetch good.example.com").exits(0).says(HELLO);
    lab.run("./fetch bad.example.com").exits(0).says("HTTP/1.1 403");
    assert_only_good_passed(&lab, 80);
}

/// Its ClientHello has a post-quantum key share and GREASE ECH.
#[test]
#[ignore = "needs root: cargo xtask test"]
fn chromium_loads_a_page_but_not_its_denied_image() {
    let lab = lab(&["good.example.com"]);
    let page = "<img src='https://good.example.com/image' onerror='document.title += `good refused`'>\
        <img src='https://bad.example.com/image' onerror='document.title += `bad refused`'>";
    let image = "<svg xmlns='http://www.w3.org/2000/svg'/>";
    lab.internet.route("/image", move |_| Response::new(image).header("content-type", "image/svg+xml"));
    lab.internet.route("/page", move |_| Response::new(page).header("content-type", "text/html"));
    // It has a trust store of its own, and as root it refuses to use its own sandbox.
    let chromium = "chromium --headless --no-sandbox --ignore-certificate-errors --disable-gpu --no-first-run \
        --disable-background-networking --disable-component-update --disable-sync --user-data-dir=profile \
        --dump-dom https://good.example.com/page";
    lab.run(chromium).timeout(lab::PATIENCE * 3).exits(0).says("<title>bad refused</title>");
    assert_only_good_passed(&lab, 443);
}
