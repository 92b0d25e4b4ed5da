//! What a request calls, and the credentials in it. The input is a line with the method and the host, one with the
//! target, lines of headers, an empty line, and the body.
#![no_main]

use openshell::{
    calls::{self, Effect, Head, Kind, Readers},
    credentials::{
        KeyLocation, TokenRequest, aws,
        presented::{self, Sent},
    },
    policy::RequestPath,
};
use openshell_fuzz::cut;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (first, rest) = cut(input, b'\n');
    let (lines, body) = rest.split_at(rest.windows(2).position(|two| two == b"\n\n").unwrap_or(rest.len()));
    let (first, body) = (String::from_utf8_lossy(first), body.get(2..).unwrap_or_default());
    let Some((method, Ok(host))) = first.split_once(' ').map(|(method, host)| (method, host.parse())) else {
        return;
    };
    let Some(mut request) = openshell_fuzz::request(lines) else { return };
    request.method = method.into();
    let (path, headers) = (RequestPath::new(&request.path), &request.headers);
    let (paths, query, has_body) = (path.readings(), request.query(), !body.is_empty());
    let head = Head { host: &host, methods: vec![method], paths, query, headers, has_body };

    for [mcp, graphql, repositories] in [[true, false, false], [false, true, false], [false, false, true]] {
        let Ok(found) = (Readers { mcp, graphql, repositories }).read(&head, body) else { continue };
        assert!(!found.is_empty());
        // A tool that a plain parser finds is never missed.
        let message = serde_json::from_slice::<serde_json::Value>(body).unwrap_or_default();
        if mcp && message["method"] == "tools/call" {
            assert_eq!(found[0].kind, Kind::Tool(message["params"]["name"].as_str().unwrap().into()));
        }
        for call in found {
            assert!(!matches!(call.kind, Kind::Ref(_) | Kind::Tool(_)) || call.effect != Effect::Read);
        }
    }
    calls::has_push_commands(body, &mut 0);

    let places = [&KeyLocation::Path("/bot".into()), &KeyLocation::Form("token".into())];
    let find =
        |head| presented::find(&Sent { host: &host, head, paths, form: body, is_read: false }, &places);
    let mut kept = request.clone();
    presented::drop_unknown_cookies(&mut kept.headers);
    // No cookie that names an account appears by dropping the others.
    assert_eq!(find(&request), find(&kept));
    drop((TokenRequest::parse(&request, body), aws::parse_key(&String::from_utf8_lossy(body))));
});
