use super::*;
use crate::{proxy::http::message::Chunk, workload::MemoryPool};

/// A client and a server of ours, with `streams` requests that have bodies.
fn connected(streams: usize) -> (State, State, Vec<u32>) {
    let state = |role| State::new(role, Budget::new(&MemoryPool::default()));
    let (mut client, mut server) = (state(Role::Client), state(Role::Server));
    let post = || Pseudo::request(http::Method::POST, "https://a.example/".parse().unwrap(), None);
    let ids = (0..streams).map(|_| client.open(post(), HeaderMap::new(), false).unwrap()).collect();
    settle(&mut client, &mut server);
    (client, server, ids)
}

fn settle(a: &mut State, b: &mut State) {
    let deliver = |from: &mut State, to: &mut State| {
        std::iter::from_fn(|| from.next_frame()).map(|frame| to.receive(frame, None).unwrap()).count()
    };
    while deliver(a, b) + deliver(b, a) > 0 {}
}

#[test]
fn a_stalled_stream_holds_one_window_and_blocks_no_other() {
    let (mut client, mut server, ids) = connected(2);
    ids.iter().for_each(|id| client.send_data(*id, vec![7; 20 << 20].into(), true).unwrap());
    let mut read = 0;
    loop {
        settle(&mut client, &mut server);
        let chunk = server.stream(ids[1]).next_chunk().unwrap();
        server.return_credit(ids[1]);
        read += chunk.as_ref().map_or(0, |chunk| chunk.data().len());
        if matches!(chunk, Some(Chunk::Last(_))) {
            break;
        }
    }
    assert_eq!(read, 20 << 20);
    assert_eq!(client.stream(ids[0]).outgoing.as_ref().unwrap().0.len(), (20 << 20) - INITIAL_WINDOW);
}

#[test]
fn data_past_the_window_resets_the_stream_and_padding_counts() {
    let (mut client, mut server, ids) = connected(1);
    for _ in 0..4 {
        server.receive(data_frame(ids[0], "x".into(), false), Some(MAX_FRAME)).unwrap();
    }
    settle(&mut client, &mut server);
    assert_eq!(client.stream(ids[0]).broken, Some(Broken::StreamReset(Reason::FLOW_CONTROL_ERROR)));
}

#[test]
fn a_goaway_marks_only_the_streams_that_the_server_has_not_seen() {
    let (mut client, _, ids) = connected(2);
    client.receive(frame::GoAway::new(ids[0].into(), Reason::NO_ERROR).into(), None).unwrap();
    assert_eq!(
        [client.stream(ids[0]).broken, client.stream(ids[1]).broken],
        [None, Some(Broken::Unprocessed)]
    );
    assert!(!client.has_room());
}

#[test]
fn releasing_an_unfinished_stream_cancels_it() {
    let (mut client, mut server, ids) = connected(1);
    client.release(ids[0]);
    settle(&mut client, &mut server);
    assert_eq!(server.stream(ids[0]).next_chunk(), Err(Broken::StreamReset(Reason::CANCEL)));
}
