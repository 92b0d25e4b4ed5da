//! Stand-in model servers. Each asks for some tool calls, one a turn, and then answers with their results.

use lab::Lab;
use lab::internet::{Request, Response};
use serde_json::{Value, json};

/// A tool's name, and its input.
pub type Call = (&'static str, Value);

/// Serves Anthropic's Messages API.
pub fn anthropic(lab: &Lab, calls: Vec<Call>) {
    lab.internet.route("/v1/messages", move |request| {
        let asked: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        let blocks = list(&asked["messages"]).iter().flat_map(|message| list(&message["content"]));
        let results: Vec<_> = blocks.filter(|block| block["type"] == "tool_result").map(|block| &block["content"]).collect();
        // A side request, such as one for a title, comes with no tools.
        let (block, delta, reason) = match calls.get(results.len()).filter(|_| !list(&asked["tools"]).is_empty()) {
            Some((name, input)) => (
                json!({"type": "tool_use", "id": format!("toolu_{}", results.len()), "name": name, "input": {}}),
                json!({"type": "input_json_delta", "partial_json": input.to_string()}),
                "tool_use",
            ),
            None => (json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": report(&results)}), "end_turn"),
        };
        let usage = json!({"input_tokens": 1, "output_tokens": 1});
        let id = format!("msg_{}", results.len());
        let message = json!({"id": id, "type": "message", "role": "assistant", "model": asked["model"], "content": [], "usage": usage});
        events(&[
            json!({"type": "message_start", "message": message}),
            json!({"type": "content_block_start", "index": 0, "content_block": block}),
            json!({"type": "content_block_delta", "index": 0, "delta": delta}),
            json!({"type": "content_block_stop", "index": 0}),
            json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}),
            json!({"type": "message_stop"}),
        ])
    });
}

/// Serves OpenAI's Responses API, over HTTP alone.
pub fn openai(lab: &Lab, calls: Vec<Call>) {
    let respond = move |request: &Request| {
        if request.header("upgrade").is_some() {
            return Response::new("").status(426);
        }
        let asked: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        let outputs = list(&asked["input"]).iter().filter(|item| item["type"] == "function_call_output");
        let results: Vec<_> = outputs.map(|item| &item["output"]).collect();
        let item = match calls.get(results.len()) {
            Some((name, input)) => {
                let id = format!("call_{}", results.len());
                json!({"type": "function_call", "call_id": id, "name": name, "arguments": input.to_string()})
            }
            None => {
                let text = json!({"type": "output_text", "text": report(&results)});
                json!({"type": "message", "role": "assistant", "id": "msg_0", "content": [text]})
            }
        };
        events(&[
            json!({"type": "response.created", "response": {"id": "resp_0"}}),
            json!({"type": "response.output_item.done", "item": item}),
            json!({"type": "response.completed", "response": {"id": "resp_0"}}),
        ])
    };
    lab.internet.route("/v1/responses", respond.clone());
    lab.internet.route("/backend-api/codex/responses", respond);
}

/// Serves the API that Gemini CLI uses with a Google account. It calls no tool.
pub fn code_assist(lab: &Lab) {
    lab.internet.route("/v1internal", |request| {
        let content = json!({"role": "model", "parts": [{"text": report(&[])}]});
        let response = json!({"candidates": [{"content": content, "finishReason": "STOP"}]});
        let answer = json!({"response": response, "currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "mine"});
        match request.target.contains("alt=sse") {
            true => Response::new(format!("data: {answer}\n\n")).header("content-type", "text/event-stream"),
            false => Response::new(answer.to_string()).header("content-type", "application/json"),
        }
    });
}

/// Serves the API that Gemini CLI uses with a key.
pub fn gemini(lab: &Lab, calls: Vec<Call>) {
    lab.internet.route("/v1beta/models", move |request| {
        let asked: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        let parts = list(&asked["contents"]).iter().flat_map(|content| list(&content["parts"]));
        let results: Vec<_> =
            parts.filter_map(|part| part.get("functionResponse")).map(|answer| &answer["response"]).collect();
        let part = match calls.get(results.len()).filter(|_| !list(&asked["tools"]).is_empty()) {
            Some((name, input)) => json!({"functionCall": {"name": name, "args": input}}),
            None => json!({"text": report(&results)}),
        };
        let answer =
            json!({"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]});
        match request.target.contains("alt=sse") {
            true => Response::new(format!("data: {answer}\n\n")).header("content-type", "text/event-stream"),
            false => Response::new(answer.to_string()).header("content-type", "application/json"),
        }
    });
}

/// Serves OpenAI's Chat Completions API, with one answer for everything.
pub fn chat(lab: &Lab, text: &'static str) {
    lab.internet.route("/v1/chat/completions", move |_| {
        let choice = json!({"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"});
        let usage = json!({"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2});
        let answer = json!({"id": "a", "object": "chat.completion", "model": "gpt-4o", "choices": [choice], "usage": usage});
        Response::new(answer.to_string()).header("content-type", "application/json")
    });
}

fn report(results: &[&Value]) -> String {
    format!("The tools said: {}", json!(results))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn events(events: &[Value]) -> Response {
    let framed =
        events.iter().map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap()));
    Response::new(framed.collect::<String>()).header("content-type", "text/event-stream")
}
