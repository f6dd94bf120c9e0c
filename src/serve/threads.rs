//! A thread for each handle. The last one to finish waits for the next, since starting one is a tenth of a pooled sandbox's first command.

use std::sync::mpsc::{self, SendError, Sender};
use std::sync::{Arc, Mutex};
use std::{io, thread};

use stockade_jail::lock;

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(super) struct Threads {
    /// Leads to the thread that waits, which ends if this is replaced.
    spare: Arc<Mutex<Option<Sender<Job>>>>,
}

impl Threads {
    /// Begins the job at once, on a thread that has no other.
    pub(super) fn run(&self, job: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let job: Job = Box::new(job);
        let handed = match lock(&self.spare).take() {
            Some(spare) => spare.send(job),
            None => Err(SendError(job)),
        };
        let Err(SendError(job)) = handed else {
            return Ok(());
        };
        let spare = self.spare.clone();
        let work = move || {
            let mut next = Some(job);
            while let Some(job) = next {
                job();
                let (sender, jobs) = mpsc::channel();
                *lock(&spare) = Some(sender);
                next = jobs.recv().ok();
            }
        };
        let thread = thread::Builder::new().name("handle".into());
        thread.spawn(work).map(drop)
    }
}
