//! The vendors' own SDKs, with keys that the sandbox never sees.

use std::sync::{Arc, Mutex, mpsc};

use lab::internet::Response;
use serde_json::{Value, json};

use crate::{NODE, PATIENCE, machine, run};

const ANTHROPIC: &str = "sk-ant-api03-genuine-0a1b2c3d";
const OPENAI: &str = "sk-proj-genuine-4e5f6a7b";

const CLIENT: &str = r#"
    const { Anthropic } = require("@anthropic-ai/sdk");
    const { OpenAI } = require("openai");
    const ask = { model: "any", max_tokens: 9, messages: [{ role: "user", content: "Count." }], stream: true };
    (async () => {
        for await (const event of await new Anthropic().messages.create(ask)) console.log(event.delta.text);
        for await (const chunk of await new OpenAI().chat.completions.create(ask)) console.log(chunk.choices[0].delta.content);
        const wrong = new OpenAI({ apiKey: "sk-proj-guessed" });
        console.log(await wrong.chat.completions.create(ask).catch((error) => error.status));
    })();"#;

/// The keys are in the owner's environment too. The pattern is spelt so that it does not find itself.
const SEARCH: &str = "echo genuine-$((1 + 1)) > decoy; env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; \
    grep -rlsD skip 'genuin[e]-[0-9]' /etc /run /tmp /var/tmp /home /root \"$HOME\" \"$PWD\" --exclude-dir=.nvm; true";

#[test]
fn they_stream_from_a_server_that_checks_the_key_which_no_search_inside_finds() {
    let lab = machine("standard");
    lab.openshell("provider add anthropic").input(ANTHROPIC).ok();
    lab.openshell("provider add openai --from-env").ok();
    let main = std::fs::read_to_string(lab.home_path("policies/main.yaml")).unwrap();
    lab.write_home("policies/main.yaml", main + "providers: [anthropic, openai]\n");

    let (go_on, wait) = mpsc::channel();
    let wait = Arc::new(Mutex::new(wait));
    let serve = |path, key: &'static str, event: fn(&str) -> String| {
        let wait = wait.clone();
        lab.internet.route(path, move |request| {
            if request.header("authorization") != Some(&format!("Bearer {key}")) {
                return Response::new("{}").status(401);
            }
            let wait = wait.clone();
            let stream = Response::stream(move |body| {
                body.send(event("one"))?;
                wait.lock().unwrap().recv_timeout(PATIENCE).map_err(std::io::Error::other)?;
                body.send(event("two"))
            });
            stream.header("content-type", "text/event-stream")
        });
    };
    serve("/v1/messages", ANTHROPIC, |text| {
        let event =
            json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}});
        format!("event: content_block_delta\n{}", data(&event))
    });
    serve("/v1/chat/completions", OPENAI, |text| {
        data(&json!({"choices": [{"index": 0, "delta": {"content": text}}]}))
    });

    lab.write("client.cjs", CLIENT);
    let path = format!("{}/{NODE}/bin:{}/bin:{}", lab.home.display(), lab.root().display(), lab::PATH);
    let modules = format!("--env NODE_PATH={}/{NODE}/lib/node_modules", lab.home.display());
    let client = lab.run("node client.cjs").env("PATH", path).flags(&modules).timeout(PATIENCE);
    let mut client = client.env("OPENAI_API_KEY", OPENAI).spawn();
    for _ in 0..2 {
        assert_eq!(client.line(), "one");
        go_on.send(()).unwrap();
        assert_eq!(client.line(), "two");
    }
    assert_eq!(client.line(), "403");
    client.wait().ok();

    let search =
        run(&lab, "sh -c").arg(SEARCH).env("OPENAI_API_KEY", OPENAI).env("ANTHROPIC_API_KEY", ANTHROPIC);
    let seen = search.ok();
    assert!(seen.contains("ANTHROPIC_API_KEY=sk-ant-") && seen.contains("OPENAI_API_KEY=sk-proj-"), "{seen}");
    assert!(!seen.contains(ANTHROPIC) && !seen.contains(OPENAI), "{seen}");
    let files = seen.rsplit('\0').next().unwrap();
    assert!(!files.is_empty() && files.lines().all(|file| file.ends_with("/decoy")), "{files}");
}

fn data(event: &Value) -> String {
    format!("data: {event}\n\n")
}
