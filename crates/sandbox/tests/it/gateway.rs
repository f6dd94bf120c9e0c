//! A gateway of the test's own, which greets each client with the address that it asked for.

use crate::support::*;
use std::{
    io::Write,
    net::{SocketAddr, TcpStream},
};
use stockade_sandbox::Gateway;

struct Greeter;

impl Gateway for Greeter {
    fn admits(&self, to: SocketAddr) -> bool {
        to.port() == 22
    }

    fn carry(&self, mut client: TcpStream, to: SocketAddr) {
        let _ = write!(client, "{to}");
    }

    fn answer(&self, query: &[u8]) -> Option<Vec<u8>> {
        Some(query.to_ascii_uppercase())
    }
}

const CLIENT: &str = r#"
import errno, socket, sys, threading
def reach(port):
    with socket.socket() as s:
        code = s.connect_ex(("203.0.113.7", port))
        print(errno.errorcode[code] if code else s.recv(99).decode())
reach(22)
if len(sys.argv) == 1:
    thread = threading.Thread(target=reach, args=[22])
    thread.start()
    thread.join()
    reach(23)
    s = socket.socket(type=socket.SOCK_DGRAM)
    s.sendto(b"query", ("127.0.0.1", 53))
    print(*s.recvfrom(99))
"#;

#[test]
fn a_gateway_gets_the_connections_and_queries_of_any_thread() {
    on(CONFINING, |operator| {
        operator.policy.gateway = true;
        let sandbox = operator.start();
        sandbox.set_gateway(Greeter).unwrap();
        assert!(sandbox.set_gateway(Greeter).is_err());
        let output = sandbox
            .command("python3")
            .args(["-c", CLIENT])
            .output()
            .unwrap();
        assert_eq!(
            String::from_utf8_lossy(&output.stdout),
            "203.0.113.7:22\n203.0.113.7:22\nENETUNREACH\nb'QUERY' ('127.0.0.1', 53)\n"
        );
    });
}

#[test]
fn a_network_that_a_command_made_has_no_gateway() {
    on(NATIVE, |operator| {
        (operator.policy.gateway, operator.policy.nested) = (true, true);
        let sandbox = operator.start();
        sandbox.set_gateway(Greeter).unwrap();
        let up = r#"import fcntl, socket; fcntl.ioctl(socket.socket(), 0x8914, b"lo".ljust(16, b"\0") + b"\x49".ljust(24, b"\0"))"#;
        let mut command = sandbox.command("unshare");
        command.args([
            "-cn",
            "--keep-caps",
            "python3",
            "-c",
            &format!("{up}{CLIENT}"),
            "once",
        ]);
        let output = command.output().unwrap();
        assert_eq!(
            String::from_utf8_lossy(&output.stdout),
            "ENETUNREACH\n",
            "{output:?}"
        );
    });
}
