//! The sandbox's own loopback, which the landlock backend has without a network namespace.

use crate::support::*;
use std::{
    io::{ErrorKind, Read, Write},
    net::{TcpListener, UdpSocket},
    os::unix::net::UnixListener,
};
use stockade_sandbox::{Backend, Sandbox, Stdio};

const LANDLOCK: &[Backend] = &[Backend::Landlock];

/// Servers of the host, which nothing inside may reach.
struct Decoys {
    tcp: TcpListener,
    udp: UdpSocket,
    unix: UnixListener,
}

impl Decoys {
    fn new(operator: &Operator) -> Self {
        Self {
            tcp: TcpListener::bind("127.0.0.1:0").unwrap(),
            udp: UdpSocket::bind("127.0.0.1:0").unwrap(),
            unix: UnixListener::bind(operator.project.join("host.sock")).unwrap(),
        }
    }

    fn ports(&self) -> [u16; 2] {
        [self.tcp.local_addr(), self.udp.local_addr()].map(|address| address.unwrap().port())
    }

    /// Whether each was reached.
    fn reached(&self) -> [bool; 3] {
        self.tcp.set_nonblocking(true).unwrap();
        self.udp.set_nonblocking(true).unwrap();
        self.unix.set_nonblocking(true).unwrap();
        [
            self.tcp.accept().is_ok(),
            self.udp.recv(&mut [0]).is_ok(),
            self.unix.accept().is_ok(),
        ]
    }
}

fn python(sandbox: &Sandbox, operator: &Operator, program: &str) -> String {
    write(
        operator.project.join("main.py"),
        &format!("from socket import *\nimport errno, os, select, threading\n{program}"),
    );
    sandbox.ok("python3 main.py")
}

#[test]
fn egress_anywhere_no_other_protocol_family_or_call_reaches_the_host() {
    on(LANDLOCK, |operator| {
        operator.add_probe();
        let decoys = Decoys::new(operator);
        let [tcp, udp] = decoys.ports();
        let script = format!("./probe around {tcp} {udp}");
        let sandbox = operator.start();
        assert_eq!(sandbox.ok(&script), "");
        assert_eq!(decoys.reached(), [false; 3]);

        // A command that takes the calls over could let them through.
        let listen = format!("./probe call {} 1 8 0", libc::SYS_seccomp);
        assert_eq!(sandbox.ok(&listen), libc::EBUSY.to_string());

        assert!(operator.outside(&script).contains("udp-write"));
        assert_eq!(decoys.reached(), [true, true, false]);
    });
}

#[test]
fn egress_anywhere_threads_that_race_an_address_a_descriptor_or_a_path_reach_nothing() {
    on(LANDLOCK, |operator| {
        operator.add_probe();
        let decoys = Decoys::new(operator);
        let script = format!("./probe race {} host.sock 300", decoys.ports()[0]);
        assert!(!operator.start().ok(&script).starts_with('0'));
        assert_eq!(decoys.reached(), [false; 3]);
    });
}

#[test]
fn egress_anywhere_a_port_that_a_command_has_closed_cannot_become_the_hosts() {
    if !has(&["python3"]) {
        return;
    }
    on(LANDLOCK, |operator| {
        let sandbox = operator.start();
        let port = python(
            &sandbox,
            operator,
            "print(create_server(('127.0.0.1', 0)).getsockname()[1])",
        );
        let taken = TcpListener::bind(format!("127.0.0.1:{port}")).unwrap_err();
        assert_eq!(taken.kind(), ErrorKind::AddrInUse);
        let connect =
            format!("print(socket().connect_ex(('127.0.0.1', {port})) == errno.ECONNREFUSED)");
        assert_eq!(python(&sandbox, operator, &connect), "True");
    });
}

#[test]
fn egress_anywhere_two_sandboxes_and_the_host_use_one_port_apart() {
    if !has(&["python3"]) {
        return;
    }
    on(CONFINING, |operator| {
        let decoys = Decoys::new(operator);
        let port = decoys.ports()[0];
        let server = format!(
            "import socket, sys, threading
def serve(server):
    while True: server.accept()[0].sendall(sys.argv[1].encode())
servers = [socket.create_server(('0.0.0.0', port)) for port in ({port}, 0)]
for server in servers: threading.Thread(target=serve, args=[server]).start()
print(servers[1].getsockname()[1], flush=True)"
        );
        let sandboxes = [operator.start(), operator.start()];
        let started = ["one", "two"]
            .iter()
            .zip(&sandboxes)
            .map(|(name, sandbox)| {
                let mut command = sandbox.command("python3");
                let mut child = command
                    .args(["-c", &server, name])
                    .stdout(Stdio::piped())
                    .spawn()
                    .unwrap();
                (read_line(child.stdout.as_mut().unwrap()), child)
            });
        let started: Vec<_> = started.collect();
        for (index, name) in ["one", "two"].into_iter().enumerate() {
            let (sandbox, others) = (&sandboxes[index], &started[1 - index].0);
            let ask = format!(
                "print(create_connection(('localhost', {port})).recv(9).decode(), {others} == {} or socket().connect_ex(('127.0.0.1', {others})) == errno.ECONNREFUSED)",
                started[index].0
            );
            assert_eq!(python(sandbox, operator, &ask), format!("{name} True"));
            let mut answer = String::new();
            sandbox
                .connect(port)
                .unwrap()
                .read_to_string(&mut answer)
                .unwrap();
            assert_eq!(answer, name);
        }
        assert_eq!(decoys.reached(), [false; 3]);
    });
}

#[test]
fn egress_anywhere_a_unix_socket_is_made_only_where_a_file_could_be() {
    if !has(&["python3"]) {
        return;
    }
    on(CONFINING, |operator| {
        let shown = operator.top.join("shown");
        write(shown.join("file"), "");
        operator.policy.read.push(shown.clone());
        std::os::unix::fs::symlink(&shown, operator.project.join("link")).unwrap();
        let sandbox = operator.start();
        for path in [text(&shown), "link".into()] {
            sandbox.fails(&format!(
                "python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind(\"{path}/s\")'"
            ));
        }
        assert!(!shown.join("s").exists());
    });
}

/// Each backend must print the same.
#[test]
fn servers_behave_as_they_do_outside() {
    if !has(&["python3"]) {
        return;
    }
    on(CONFINING, |operator| {
        let sandbox = operator.start();
        let program = include_str!("servers.py");
        assert_eq!(python(&sandbox, operator, program), "done");
    });
}

#[test]
fn a_command_cannot_use_up_our_descriptors() {
    if !has(&["python3"]) {
        return;
    }
    on(LANDLOCK, |operator| {
        let sandbox = operator.start();
        // Far more than the limit, were the closed ones not let go.
        python(
            &sandbox,
            operator,
            "for _ in range(3000): socket().bind(('127.0.0.1', 0))",
        );
        let hoard = "import resource
resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
kept = []
try:
    while len(kept) < 4200: kept.append(socket())
except OSError as error: print(errno.errorcode[error.errno])";
        assert_eq!(python(&sandbox, operator, hoard), "ENFILE");
        let mut client = sandbox.listen(0).and_then(|server| {
            let client = sandbox.connect(server.local_addr().unwrap().port())?;
            server.accept().unwrap().0.write_all(b"ok").unwrap();
            Ok(client)
        });
        assert_eq!(client.as_mut().unwrap().read(&mut [0; 2]).unwrap(), 2);
        assert_eq!(
            python(&sandbox, operator, "socket().close(); print('again')"),
            "again"
        );
    });
}
