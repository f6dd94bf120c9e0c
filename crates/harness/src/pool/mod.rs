//! Keeps the next session ready.

mod freshness;
mod relay;

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use self::freshness::Freshness;
use self::relay::Relay;
use crate::cancel::Cancel;
use crate::error::Result;
use crate::harness::Harness;
use crate::session::{Inputs, Standalone};

/// The longest that a session waits. Installed tools and the system's files are not watched, so this bounds how old their view is.
const SHELF_LIFE: Duration = Duration::from_secs(60);

/// Opens sessions in a fraction of the usual time, for a program that takes a new one for each tool call.
///
/// Once two sessions in a row have had the same config, it starts the next one whenever one ends. No command has run in that one. If the
/// workspace, a granted path or a file of settings changes while it waits, it is thrown away. So is one that has waited a minute.
///
/// A session that is staged, or has a timeout, an image, a login, an authorizer, a report file or a published port, is never started early.
#[derive(derive_more::Debug, Default)]
#[debug("Pool {{ .. }}")]
pub struct Pool {
    shelf: Arc<Mutex<Shelf>>,
    /// The harness of the last session.
    last: Mutex<Option<Harness>>,
    keeper: Mutex<Option<Keeper>>,
}

/// The thread ends once its orders' sender is gone.
type Keeper = (Arc<Sender<Order>>, JoinHandle<()>);

#[derive(Default)]
struct Shelf {
    spare: Option<Spare>,
    freshness: Option<Freshness>,
}

struct Spare {
    session: Standalone,
    /// What it was made for.
    harness: Harness,
    relay: Relay,
    cancel: Cancel,
    began: Instant,
}

enum Order {
    Prepare(Box<(Harness, Inputs)>),
    Discard(Box<Spare>),
}

/// Orders the next session when it is dropped, with a session that has ended.
struct Refill {
    orders: Weak<Sender<Order>>,
    order: Option<Order>,
    /// Passes the caller's cancellation on to a session that was started early.
    _link: Option<Arc<dyn Send + Sync>>,
}

impl Pool {
    /// An empty pool. It has no thread until it has a session to start.
    pub fn new() -> Self {
        Self::default()
    }

    /// As [`Harness::open`]. It never gives one session twice.
    pub fn open(&self, harness: &Harness) -> Result<Standalone> {
        let last = lock(&self.last).replace(harness.clone());
        if !last.is_some_and(|last| last.opens_like(harness)) {
            return harness.open();
        }
        let orders = self.orders();
        let mut link = None;
        let mut session = match self.take(harness, &orders) {
            Some(Spare {
                mut session,
                relay,
                cancel,
                ..
            }) => {
                session.begin();
                relay.hand_to(harness.scope.observer.clone());
                let stop = Arc::new(move || cancel.cancel());
                harness.scope.cancel.stops(&stop);
                link = Some(stop as _);
                session
            }
            None => harness.open_pooled()?,
        };
        let order = session
            .inputs
            .clone()
            .map(|inputs| Order::Prepare(Box::new((harness.clone(), inputs))));
        session.after_end = Some(Box::new(Refill {
            orders,
            order,
            _link: link,
        }));
        Ok(session)
    }

    /// Whether a session waits. It may yet turn out to be stale.
    pub fn is_warm(&self) -> bool {
        lock(&self.shelf).spare.is_some()
    }

    /// Ends the session that waits, as dropping the pool does. Those that were given out go on.
    pub fn clear(&self) {
        if let Some((orders, keeper)) = lock(&self.keeper).take() {
            drop(orders);
            let _ = keeper.join();
        }
    }

    /// Waits for a session that is being started, which is sooner than another would be.
    fn take(&self, harness: &Harness, orders: &Weak<Sender<Order>>) -> Option<Spare> {
        let mut shelf = lock(&self.shelf);
        let spare = shelf.spare.take()?;
        if spare.harness.opens_like(harness)
            && spare.began.elapsed() < SHELF_LIFE
            && !harness.scope.cancel.is_cancelled()
            && shelf.freshness.as_ref().is_some_and(Freshness::holds)
        {
            return Some(spare);
        }
        send(orders, Order::Discard(Box::new(spare)));
        None
    }

    fn orders(&self) -> Weak<Sender<Order>> {
        let mut keeper = lock(&self.keeper);
        if keeper.is_none() {
            let ((orders, heard), shelf) = (mpsc::channel(), self.shelf.clone());
            let thread = std::thread::Builder::new().name("stockade-pool".into());
            // Without a thread, every session is started when it is asked for.
            *keeper = thread
                .spawn(move || keep(&shelf, &heard))
                .ok()
                .map(|thread| (Arc::new(orders), thread));
        }
        keeper
            .as_ref()
            .map_or_else(Weak::new, |(orders, _)| Arc::downgrade(orders))
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.clear();
    }
}

impl Drop for Refill {
    fn drop(&mut self) {
        if let Some(order) = self.order.take() {
            send(&self.orders, order);
        }
    }
}

fn send(orders: &Weak<Sender<Order>>, order: Order) {
    if let Some(orders) = orders.upgrade() {
        let _ = orders.send(order);
    }
}

fn keep(shelf: &Mutex<Shelf>, orders: &Receiver<Order>) {
    loop {
        match orders.recv_timeout(SHELF_LIFE) {
            Ok(Order::Discard(spare)) => drop(spare),
            Ok(Order::Prepare(order)) => lock(shelf).prepare(order.0, &order.1),
            Err(why) => {
                *lock(shelf) = Shelf::default();
                if why == RecvTimeoutError::Disconnected {
                    return;
                }
            }
        }
    }
}

impl Shelf {
    /// Whatever fails here fails again, aloud, when the session is asked for.
    fn prepare(&mut self, harness: Harness, inputs: &Inputs) {
        self.spare = None;
        let began = Instant::now();
        self.freshness = Freshness::since_now(self.freshness.take(), inputs, &harness.scope.host);
        if !self.freshness.as_ref().is_some_and(Freshness::is_watching) {
            return;
        }
        let (relay, cancel) = (Relay::new(harness.scope.observer.clone()), Cancel::new());
        let early = harness
            .clone()
            .observer(relay.clone())
            .cancelled_by(&cancel);
        let session = early.open_early(inputs);
        self.spare = session.ok().map(|session| Spare {
            session,
            harness,
            relay,
            cancel,
            began,
        });
    }
}

impl Harness {
    fn opens_like(&self, other: &Self) -> bool {
        let traits = |harness: &Self| {
            let observer = &harness.scope.observer;
            [
                harness.default_limits,
                observer.can_ask(),
                observer.can_ask_host(),
                observer.keeps_nothing(),
            ]
        };
        self.config.given == other.config.given
            && traits(self) == traits(other)
            && self.scope.host.current_dir() == other.scope.host.current_dir()
            && self
                .scope
                .environment
                .iter()
                .eq(other.scope.environment.iter())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
