//! The proxy passes heads on byte for byte, but for the credential and what it must change.

use super::{Shell, Target, bearer};

#[test]
fn request_and_reply_arrive_as_they_were_written() {
    let target = Target::new();
    let home = target.home();
    let shell = Shell::start(&home, &[]);
    let (host, auth) = (format!("Host: {}\r\n", target.place()), bearer());
    let mut tool = shell.connect();
    let mut server = None;
    // `$` stands for the credential, and `¤` for a byte that is not UTF-8.
    let bytes = |text: &str| text.bytes().filter(|byte| *byte != 0xc2).collect::<Vec<_>>();
    let mut exchange = |line: &str, written: &str, sent: &str, reply: &str, shown: &str| {
        let (method, path) = line.split_once(' ').unwrap();
        let head = shell.head(method, &format!("{}{path}", target.url()), &host);
        tool.send(head.strip_suffix("\r\n").unwrap()).send(bytes(&written.replace('$', "mine")));
        let server = server.get_or_insert_with(|| target.accept());
        let sent = format!("{line} HTTP/1.1\r\n{host}{}", sent.replace('$', &auth));
        server.expect(&bytes(&sent)).send(bytes(reply));
        tool.expect(&bytes(shown));
    };
    let empty = "HTTP/1.1 204 No Content\r\n\r\n";

    for (line, request, reply) in [
        (
            "GET /a//b%2f%7e;c={d}?x=[1]&x&y=%zz+",
            "x-lower: 1\r\nauthorization: $\r\nCookie: a=1;b=2\r\nX-UPPER: caf¤\r\nX-Twice: 1\r\n\
             x-twice: 2\r\nAccept-Encoding: gzip, deflate;q=0.5, br\r\nRange: bytes=2-3\r\n\
             Connection: keep-alive\r\n\r\n",
            "HTTP/1.1 206 Some of it\r\nETag: \"1\"\r\nSet-Cookie: csrf=1; Path=/other\r\n\
             x-amz-meta-CamelCase: caf¤\r\ncontent-length: 2\r\nKeep-Alive: timeout=5\r\n\
             Content-Range: bytes 2-3/9\r\n\r\nhi",
        ),
        (
            "HEAD /?",
            "Authorization: $\r\n\r\n",
            "HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: 77\r\n\r\n",
        ),
        ("POST /untyped", "content-length: 2\r\nAuthorization: $\r\n\r\nhi", empty),
        ("POST /bodiless", "Authorization: $\r\n\r\n", empty),
        ("DELETE /", "Content-Length: 0\r\nAuthorization: $\r\n\r\n", empty),
        (
            "PUT /chunks",
            "Transfer-Encoding: chunked\r\nTE: trailers\r\nAuthorization: $\r\n\r\n2\r\nhi\r\n0\r\n\r\n",
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nTrailer: x-sum\r\n\r\n\
             2\r\nhi\r\n0\r\nx-sum: 1\r\n\r\n",
        ),
        ("GET /o?X-Amz-Credential=AKID%2Fday&X-Amz-Signature=ab", "\r\n", empty),
        ("GET /o?AWSAccessKeyId=AKID&Signature=ab&Expires=1", "\r\n", empty),
    ] {
        exchange(line, request, request, reply, reply);
    }

    let chunks = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n";
    exchange(
        "GET /changed",
        "Accept-Encoding: zstd, gzip\r\nConnection: authorization\r\nCookie: a=1\r\nCookie: b=2\r\n\r\n",
        "Accept-Encoding: gzip\r\nCookie: a=1; b=2\r\nAuthorization: $\r\n\r\n",
        &format!("{chunks}x-unasked: 1\r\n\r\n"),
        &format!("{chunks}\r\n"),
    );
    let upload = "Expect: 100-continue\r\nContent-Length: 2\r\nAuthorization: $\r\n\r\nhi";
    exchange("PUT /", upload, upload, empty, &format!("HTTP/1.1 100 Continue\r\n\r\n{empty}"));
    let (asked, secret) = ("TE: trailers\r\nAuthorization: $\r\n\r\n", sealpoint_testkit::SECRET);
    let echo = |it: &str| {
        format!(
            "HTTP/1.1 401 No {it}\r\nTrailer: x-a\r\nTransfer-Encoding: chunked\r\n\r\n\
             0\r\nx-a: {it}\r\n\r\n"
        )
    };
    exchange("GET /echo", asked, asked, &echo(secret), &echo("[REDACTED]"));
}
