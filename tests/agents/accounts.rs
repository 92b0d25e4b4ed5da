//! Real clients under the rules on accounts and tools: MCP's SDK, Slack's Bolt, a recent `gh`, and runtimes that bring
//! their own roots.

use lab::internet::Response;
use lab::{Cmd, Lab};
use serde_json::{Value, json};

use crate::github_server::{GitHub, TOKEN};
use crate::{NODE, machine, run, with_agents};

const MCP_SERVER: &str = r#"
    const { Server } = require("@modelcontextprotocol/sdk/server/index.js");
    const { StreamableHTTPServerTransport } = require("@modelcontextprotocol/sdk/server/streamableHttp.js");
    const { CallToolRequestSchema, ListToolsRequestSchema } = require("@modelcontextprotocol/sdk/types.js");
    const server = new Server({ name: "mail", version: "1" }, { capabilities: { tools: {} } });
    server.setRequestHandler(ListToolsRequestSchema, () => ({ tools: [] }));
    server.setRequestHandler(CallToolRequestSchema, ({ params }) => {
        console.log(params.name, JSON.stringify(params.arguments));
        return { content: [{ type: "text", text: `did ${params.name}` }] };
    });
    const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: () => "one", onsessionclosed: () => process.exit() });
    server.connect(transport);
    require("http").createServer((request, reply) => transport.handleRequest(request, reply)).listen(8931, "127.0.0.1", () => console.log("ready"));"#;

const MCP_CLIENT: &str = r#"
    const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
    const { StreamableHTTPClientTransport } = require("@modelcontextprotocol/sdk/client/streamableHttp.js");
    (async () => {
        const [client, transport] = [new Client({ name: "agent", version: "1" }), new StreamableHTTPClientTransport(new URL("http://localhost:8931/mcp"))];
        await client.connect(transport);
        await client.listTools();
        const call = (name, to) => client.callTool({ name, arguments: { to } }).then(({ content }) => content[0].text, (error) => error.message);
        const sending = call("send_email", "ann");
        console.log(await call("search", "x"));
        console.log(await sending, await call("delete_all", "x"));
        await transport.terminateSession().catch(() => {});
        process.exit();
    })();"#;

fn node(lab: &Lab, code: &str) -> Cmd {
    run(lab, "node -e").arg(code).flags(&format!("--env NODE_PATH={}", modules(lab)))
}

fn modules(lab: &Lab) -> String {
    format!("{}/{NODE}/lib/node_modules", lab.home.display())
}

#[test]
fn with_mcps_sdk_one_tool_waits_for_a_yes_while_another_passes() {
    let lab = machine("standard");
    lab.policy(
        "extends: standard
network:
  allow: [{host: 'localhost:8931', paths: [/mcp], tools: [search]}]
  ask: [{host: 'localhost:8931', paths: [/mcp], tools: [send_email]}]",
    );
    let node_outside = lab.command(&format!("{}/{NODE}/bin/node -e", lab.home.display()));
    let mut server = with_agents(&lab, node_outside.arg(MCP_SERVER))
        .env("NODE_PATH", modules(&lab))
        .env("OPENSSL_CONF", "/dev/null")
        .spawn();
    server.expect("ready\n");
    let mut client = node(&lab, MCP_CLIENT).spawn();
    assert_eq!(client.line(), "did search");
    let question =
        lab::wait_for("a question", || lab.openshell("approvals list --json").json().get(0).cloned());
    assert_eq!(question["calls"], json!([r#"tool send_email {"to":"ann"}"#]));
    lab.openshell(&format!("approvals allow {}", question["id"])).ok();
    client.wait().says("did send_email").says("--tool delete_all");
    assert_eq!(server.rest(), "search {\"to\":\"x\"}\nsend_email {\"to\":\"ann\"}\n");
}

#[test]
fn bolt_repeats_its_token_in_the_form_and_both_become_the_key() {
    let lab = machine("standard");
    lab.openshell("provider add slack").input("xoxb-genuine").ok();
    lab.policy("extends: standard\nproviders: [slack]");
    lab.internet.route("/api/", |_| {
        let answer = json!({"ok": true, "bot_id": "B", "user_id": "U", "file_id": "F", "upload_url": "https://files.slack.com/upload/v1/issued"});
        Response::new(answer.to_string()).header("content-type", "application/json")
    });
    let code = r#"const token = process.env.SLACK_BOT_TOKEN, { client } = new (require("@slack/bolt").App)({ token, signingSecret: "s" });
        client.chat.postMessage({ token, channel: "C", text: "hi" }).then(() => client.files.uploadV2({ channel_id: "C", content: "notes", filename: "a.txt" }))"#;
    node(&lab, code).ok();
    let sent = lab.internet.requests();
    let message = sent.iter().find(|sent| sent.target == "/api/chat.postMessage").unwrap();
    assert!(String::from_utf8_lossy(&message.body).contains("token=xoxb-genuine"));
    assert_eq!(message.header("authorization"), Some("Bearer xoxb-genuine"));
    assert!(sent.iter().any(|sent| sent.target == "/upload/v1/issued"));
}

#[test]
fn a_recent_gh_does_everyday_work_with_no_question() {
    let lab = machine("standard");
    let github = GitHub::start(&lab);
    lab.openshell("provider add github").input(TOKEN).ok();
    let prepare = "git remote add origin git@github.com:me/app.git; git -c user.name=A -c user.email=a@example.com commit -qm A --allow-empty";
    lab.command("sh -ec").arg(prepare).ok();
    let script = "git push -q origin HEAD:main HEAD:topic; gh issue create -t A -b B; gh issue comment 1 -b C
        gh pr create -t A -b B -H topic -B main; gh release create v1 -n N ca.pem; gh release download v1 -D /tmp";
    assert_eq!(run(&lab, "sh -ec").arg(script).ok().matches("made/1").count(), 3);
    assert_eq!((github.refs("me/app"), lab.decisions("ask")), ("main topic".into(), Vec::<Value>::new()));
}

#[test]
fn uv_cargo_deno_and_bun_trust_the_authority() {
    let lab = machine("standard");
    lab.internet.route("/", |_| Response::new("").status(404));
    lab.write("crate/Cargo.toml", "[package]\nname = 'a'\n[lib]\npath = 'Cargo.toml'\n[dependencies]\nb = {version = '1', registry = 'r'}\n");
    let cargo = std::fs::canonicalize(env!("CARGO")).unwrap();
    let toolchain = lab.home.join("toolchain");
    lab.make_folder(&toolchain);
    lab.host.command("mount --bind -o ro").arg(cargo.ancestors().nth(2).unwrap()).arg(&toolchain).ok();
    let script = r#"deno eval 'await fetch("https://github.com/deno")'; bun -e 'await fetch("https://github.com/bun")'
        uv pip install --system --python /usr/bin/python3 --target /tmp/t --break-system-packages --index-url https://github.com/uv b
        cd crate; PATH=~/toolchain/bin:$PATH CARGO_REGISTRIES_R_INDEX=sparse+https://github.com/cargo/ cargo fetch"#;
    let output = run(&lab, "sh -c").arg(script).flags(&format!("--bind {}", toolchain.display())).output();
    for client in ["/deno", "/bun", "/uv", "/cargo"] {
        assert!(
            lab.internet.requests().iter().any(|sent| sent.target.starts_with(client)),
            "{client}: {}",
            output.stderr
        );
    }
}
