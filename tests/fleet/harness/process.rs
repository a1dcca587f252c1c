//! A cache on a runtime of its own, which can stop as a whole process does.

use std::{sync::mpsc, thread};

use tokio::{
    runtime::{self, Handle},
    sync::oneshot,
};
use tower_cache_aside::{Cache, CacheBuilder};

use super::{Fill, ends, get};

pub struct Process {
    cache: Cache,
    runtime: Handle,
    stop: oneshot::Sender<()>,
    thread: thread::JoinHandle<()>,
}

/// The process goes on when this is dropped.
pub struct Pause {
    _resume: mpsc::Sender<()>,
}

impl Process {
    pub fn start(settings: CacheBuilder) -> Self {
        let runtime = runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.expect("build a runtime");
        let (stop, stopped) = oneshot::channel();
        Self {
            cache: settings.build().unwrap(),
            runtime: runtime.handle().clone(),
            stop,
            thread: thread::spawn(move || _ = runtime.block_on(stopped)),
        }
    }

    /// Queues `job` in the process at once, paused or not.
    pub fn run<T, F, J>(&self, job: J) -> impl Future<Output = T> + use<T, F, J>
    where
        T: Send + 'static,
        F: Future<Output = T> + Send + 'static,
        J: FnOnce(Cache) -> F,
    {
        let task = self.runtime.spawn(job(self.cache.clone()));
        async { ends(task).await.unwrap() }
    }

    pub fn get(&self, key: &'static str, row: u64) -> impl Future<Output = u64> + use<> {
        self.run(move |cache| async move { get(&cache, key, row).await })
    }

    pub async fn begin_fill(&self, key: &'static str) -> Fill {
        self.run(|cache| async move { Fill::begin(&cache, key).await })
            .await
    }

    /// Blocks its only thread: its connections stay open, and its clock runs on.
    pub async fn pause(&self) -> Pause {
        let (_resume, resumed) = mpsc::channel();
        let (pause, paused) = oneshot::channel();
        self.runtime.spawn(async move {
            pause.send(()).expect("the test waits");
            resumed.recv()
        });
        ends(paused).await.unwrap();
        Pause { _resume }
    }

    /// Drops every task unfinished, so nothing is released and nobody is told.
    pub fn kill(self) {
        drop(self.stop);
        self.thread.join().unwrap();
    }
}
