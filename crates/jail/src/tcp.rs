//! Makes a listener or a connection of a socket that is already in the right network.

use rustix::net;
use std::{
    io,
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    os::fd::OwnedFd,
};

pub(crate) fn listen(socket: OwnedFd, port: u16) -> io::Result<TcpListener> {
    net::sockopt::set_socket_reuseaddr(&socket, true)?;
    net::bind(&socket, &SocketAddr::from((Ipv4Addr::LOCALHOST, port)))?;
    net::listen(&socket, 1024)?;
    Ok(socket.into())
}

pub(crate) fn connect(socket: OwnedFd, address: SocketAddr) -> io::Result<TcpStream> {
    net::connect(&socket, &address)?;
    Ok(socket.into())
}
