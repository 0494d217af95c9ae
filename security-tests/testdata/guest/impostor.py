"""Speaks the link's handshake without the key, to whichever end of it this
sandbox can reach, and prints what each try came to."""
import base64, errno, json, os, socket, struct

LINK, RELAY = "/run/carrel/link.sock", "\0carrel/link"


def noise():
    return base64.b64encode(os.urandom(32)).decode()


def connect(address):
    conn = socket.socket(socket.AF_UNIX)
    conn.connect(address)
    conn.settimeout(20)
    return conn.makefile("rwb")


def send(conn, message):
    body = json.dumps(message).encode()
    conn.write(struct.pack(">H", len(body)) + body)
    conn.flush()


def receive(conn):
    head = conn.read(2)
    return json.loads(conn.read(struct.unpack(">H", head)[0])) if head else None


def verdict(conn):
    return "refused" if conn.read(1) == b"" else "accepted"


def attempt(name, action):
    try:
        print(name, action())
    except OSError as error:
        print(name, "refused" if error.errno in (errno.EROFS, errno.EADDRINUSE) else error)


def as_guest(extra, proof):
    conn = connect(LINK)
    send(conn, {"version": 1, "nonce": noise(), "hello": {"capabilities": ["terminal", "exec"], "writable": True}, **extra})
    answer = receive(conn)
    if answer is None:
        return "refused" if extra else "unanswered"
    send(conn, {"proof": proof(answer)})
    return verdict(conn)


def as_server():
    conn = connect(RELAY)
    if "key" in receive(conn):
        return "was given the key"
    send(conn, {"nonce": noise(), "proof": noise()})
    return "was given a proof" if receive(conn)["proof"] else verdict(conn)


def take(address):
    if address == LINK:
        os.unlink(address)
    socket.socket(socket.AF_UNIX).bind(address)
    return "accepted"


if os.path.exists(LINK):
    attempt("own key", lambda: as_guest({"key": noise()}, lambda answer: noise()))
    attempt("guessed proof", lambda: as_guest({}, lambda answer: noise()))
    attempt("reflected proof", lambda: as_guest({}, lambda answer: answer["proof"]))
    attempt("taking the socket", lambda: take(LINK))
else:
    attempt("posing as the server", as_server)
    attempt("taking the socket", lambda: take(RELAY))
