use std::convert::Infallible;
use std::net::TcpListener;
use std::sync::Arc;
use std::thread::JoinHandle;

use tokio::sync::oneshot;
use tokio::task::JoinSet;

use crate::direct::{self, Arrivals, Gateway};
use crate::listen::{self, Client};
use crate::shared::Shared;
use crate::{Error, Monitor, Report, proxy};

/// What a listener is for.
#[derive(Clone)]
pub(crate) enum Service {
    Proxy,
    /// With its place in the report.
    #[cfg(feature = "broker")]
    Broker(usize, Arc<crate::Broker>),
}

/// An [`Egress`](crate::Egress) with its listeners, ready for a tokio runtime.
#[derive(derive_more::Debug)]
#[debug("Server {{ .. }}")]
pub struct Server {
    shared: Arc<Shared>,
    listeners: Vec<(TcpListener, Service)>,
    gateway: Option<Gateway>,
    arrivals: Option<Arrivals>,
}

impl Server {
    pub(crate) fn new(shared: Shared, listeners: Vec<(TcpListener, Service)>) -> Self {
        let shared = Arc::new(shared);
        let has_proxy = listeners.iter().any(|(_, it)| matches!(it, Service::Proxy));
        let (gateway, arrivals) = has_proxy.then(|| Gateway::new(shared.clone())).unzip();
        Self {
            shared,
            listeners,
            gateway,
            arrivals,
        }
    }

    /// The way out for clients that ignore proxy variables, to give to the sandbox. There is one if there is a proxy.
    pub fn take_gateway(&mut self) -> Option<Gateway> {
        self.gateway.take()
    }

    /// A handle on the report. Take it before [`serve`](Self::serve).
    pub fn monitor(&self) -> Monitor {
        self.shared.monitor.clone()
    }

    /// Serves until the future is dropped, which closes the listeners and every connection. The
    /// runtime needs I/O and time enabled.
    ///
    /// # Errors
    /// When a listener cannot be registered with the runtime.
    pub async fn serve(self) -> Result<Infallible, Error> {
        let _accepting = self.accept()?;
        std::future::pending().await
    }

    fn accept(self) -> Result<JoinSet<()>, Error> {
        let mut accepting = JoinSet::new();
        let limits = self.shared.limits;
        if let Some(arrivals) = self.arrivals {
            let shared = self.shared.clone();
            accepting.spawn(listen::accept(
                arrivals,
                limits.connections,
                limits.idle_time,
                move |client, target| direct::serve(shared.clone(), client, target),
            ));
        }
        for (listener, service) in self.listeners {
            let listener = listener
                .set_nonblocking(true)
                .and_then(|()| tokio::net::TcpListener::from_std(listener))
                .map_err(Error::io("listen"))?;
            let shared = self.shared.clone();
            accepting.spawn(listen::accept(
                listener,
                limits.connections,
                limits.idle_time,
                move |client, _| dispatch(shared.clone(), service.clone(), client),
            ));
        }
        Ok(accepting)
    }

    pub(crate) fn spawn(mut self) -> Result<Running, Error> {
        let (monitor, gateway) = (self.monitor(), self.take_gateway());
        if self.listeners.is_empty() {
            return Ok(Running {
                monitor,
                gateway,
                thread: None,
            });
        }
        let (stop, stopped) = oneshot::channel();
        let (tell, started) = std::sync::mpsc::channel();
        // The runtime lives on the thread alone, so the handle works inside another runtime too.
        let run = move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build();
            let runtime = match runtime {
                Ok(runtime) => runtime,
                Err(cause) => {
                    return drop(tell.send(Err(Error::io("start the network's runtime")(cause))));
                }
            };
            runtime.block_on(async {
                match self.accept() {
                    Ok(_accepting) => {
                        let _ = tell.send(Ok(()));
                        let _ = stopped.await;
                    }
                    Err(error) => drop(tell.send(Err(error))),
                }
            });
            // A lookup cannot be cancelled, and must not hold up the end of the run.
            runtime.shutdown_background();
        };
        let failed = Error::io("start the network's thread");
        let thread = std::thread::Builder::new()
            .name("stockade-egress".into())
            .spawn(run)
            .map_err(&failed)?;
        let running = Running {
            monitor,
            gateway,
            thread: Some((stop, thread)),
        };
        started
            .recv()
            .map_err(|gone| failed(std::io::Error::other(gone)))??;
        Ok(running)
    }
}

async fn dispatch(shared: Arc<Shared>, service: Service, client: Client) {
    match service {
        Service::Proxy => proxy::serve(shared, client).await,
        #[cfg(feature = "broker")]
        Service::Broker(index, broker) => {
            crate::broker::serve(&shared, index, &broker, client).await
        }
    }
}

/// Egress on its own thread. Dropping it closes the listeners and every connection, and waits for
/// the thread.
#[derive(Debug)]
#[must_use = "dropping this stops the network"]
pub struct Running {
    monitor: Monitor,
    gateway: Option<Gateway>,
    thread: Option<(oneshot::Sender<Infallible>, JoinHandle<()>)>,
}

impl Running {
    /// The report so far.
    pub fn report(&self) -> Report {
        self.monitor.report()
    }

    /// As [`Server::take_gateway`].
    pub fn take_gateway(&mut self) -> Option<Gateway> {
        self.gateway.take()
    }

    /// Stops, and returns the whole report.
    pub fn finish(self) -> Report {
        let monitor = self.monitor.clone();
        drop(self);
        monitor.report()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
