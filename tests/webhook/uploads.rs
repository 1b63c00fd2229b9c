//! Large reviews, beside senders that stall.

use std::io::{Read, Write};
use std::sync::mpsc;

use serde_json::Value;

use crate::replica::{Replica, cluster, exchange, review_of};

const MAX_BODY: usize = 7 << 20;

fn review_of_size(bytes: usize) -> Value {
    let mut review = review_of(1);
    review["request"]["object"]["spec"]["containers"][0]["image"] = "x".repeat(bytes).into();
    review
}

/// Returns once the webhook reads the body.
fn begin_upload(replica: &Replica, header: &str) -> impl Read + Write + use<> {
    let mut stream = replica.connect_with_tls();
    write!(stream, "POST /mutate HTTP/1.1\r\n{header}\r\nExpect: 100-continue\r\nConnection: close\r\n\r\n").unwrap();
    stream.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).unwrap();
    stream
}

#[test]
fn uploads_that_have_sent_nothing_take_no_room() {
    let api = cluster("{}");
    let replica = Replica::ready(&api);
    let silent = Vec::from_iter((0..3).map(|_| begin_upload(&replica, "Transfer-Encoding: chunked")));
    assert_eq!(replica.review(&review_of_size(70_000)).status, 200);

    // So it did not wait for their time to run out.
    let review = review_of(1).to_string();
    for stream in silent {
        assert_eq!(exchange(stream, &format!("{:x}\r\n{review}\r\n0\r\n\r\n", review.len())).status, 200);
    }
}

#[test]
fn an_upload_that_stalls_loses_its_room_to_one_that_needs_it() {
    let api = cluster("{}");
    let replica = Replica::ready(&api);
    let stall = || {
        let mut stream = begin_upload(&replica, &format!("Content-Length: {MAX_BODY}"));
        stream.write_all(&vec![b' '; MAX_BODY - 1]).unwrap();
        stream.flush().unwrap();
        stream
    };
    let stalled = [stall(), stall()];
    assert_eq!(replica.review(&review_of_size(MAX_BODY - 1000)).status, 200);

    let (sender, replies) = mpsc::channel();
    for mut stream in stalled {
        let sender = sender.clone();
        std::thread::spawn(move || sender.send(std::io::read_to_string(&mut stream).unwrap_or_default()));
    }
    let first = replies.recv().unwrap();
    assert!(first.ends_with("the review stalled for 1 s while others needed its memory"), "{first}");
    assert!(first.starts_with("HTTP/1.1 408"), "{first}");
}
