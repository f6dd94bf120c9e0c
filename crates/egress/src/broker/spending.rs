//! A run's count of tokens, and the bound on it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

/// The tokens that a run has spent. Clones share the count, so one limit can hold for several
/// brokers and turns. Give it to [`Broker::max_tokens`](crate::Broker::max_tokens).
#[derive(Clone, Debug, Default)]
pub struct Spending(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    count: Mutex<Count>,
    settled: Notify,
}

#[derive(Debug, Default)]
struct Count {
    spent: u64,
    /// The most that the requests under way can cost.
    held: u128,
}

impl Spending {
    /// The tokens that have been charged.
    pub fn tokens(&self) -> u64 {
        self.count().spent
    }

    /// Takes up a run that had spent this many before. It never lowers the count.
    pub fn resume_from(&self, tokens: u64) {
        let mut count = self.count();
        count.spent = count.spent.max(tokens);
    }

    fn count(&self) -> MutexGuard<'_, Count> {
        self.0.count.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Lets a request start that can cost `most`, or gives `None` once `limit` is spent. It waits
    /// while the requests under way could spend the rest, so only one can go past the limit.
    pub(super) async fn hold(&self, most: u64, limit: u64) -> Option<Hold> {
        loop {
            let settled = self.0.settled.notified();
            {
                let mut count = self.count();
                if count.spent >= limit {
                    return None;
                }
                if count.held < u128::from(limit - count.spent) {
                    count.held += u128::from(most);
                    return Some(Hold {
                        spending: self.clone(),
                        most,
                        cost: 0,
                    });
                }
            }
            settled.await;
        }
    }
}

/// A request's share of the limit. Dropping it charges `cost`, and frees the rest.
pub(super) struct Hold {
    spending: Spending,
    most: u64,
    pub(super) cost: u64,
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut count = self.spending.count();
        count.held -= u128::from(self.most);
        count.spent = count.spent.saturating_add(self.cost);
        drop(count);
        self.spending.0.settled.notify_waiters();
    }
}
