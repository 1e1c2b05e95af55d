//! Threads for the queries that compute on the master alone. One batch of theirs can take any time, and on the
//! event loop that would hold up every session and commit.
//!
//! A slice there asks its session for whatever needs the master's state, through a channel that also carries its rows.

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use damson_control::caught;
use damson_control::spill::SpillArea;
use damson_executor::{
    Environment, Flow, MemoryBudget, Pending, Reader, SpillFile, Spools, Tables, Writer, run_slice,
};
use damson_expr::eval::SessionCall;
use damson_expr::{SessionFunction, Settings};
use damson_optimizer::Optimized;
use damson_plan::report::Report;
use damson_plan::sliced::{Column, Source};
use damson_reactor::{CORE_STACK_BYTES, Driver};
use damson_types::ids::{SegmentId, SliceId};
use damson_types::{ArrayRef, Batch, Error, Result, Type, Value};
use futures::future::{LocalBoxFuture, ready};
use tokio::sync::{mpsc, oneshot};

const THREADS: usize = 4;

/// For each thread's slices. Past it they spill.
const MEMORY_BYTES: usize = 512 << 20;

/// Each thread's queue, and a token that each of its running queries holds.
pub struct Workers(Vec<(mpsc::UnboundedSender<Job>, Arc<()>)>);

struct Job {
    optimized: Arc<Optimized>,
    settings: Settings,
    parameters: Vec<Value>,
    analyze: bool,
    requests: mpsc::Sender<Request>,
    _token: Arc<()>,
}

enum Request {
    Rows(Batch),
    Call {
        function: SessionFunction,
        args: Batch,
        arg_types: Vec<Type>,
        result: Type,
        answer: oneshot::Sender<ArrayRef>,
    },
    Read {
        source: Source,
        columns: Vec<Column>,
        answer: oneshot::Sender<Vec<Batch>>,
    },
    Done(Result<Report>),
}

impl Workers {
    pub fn start(directory: &Path) -> Result<Workers> {
        let start = |_| {
            let ((jobs, queue), directory) = (mpsc::unbounded_channel(), directory.to_owned());
            let work =
                move || damson_reactor::block_on(Driver::Portable, work(queue, SpillArea::new(directory)));
            std::thread::Builder::new().name("worker".into()).stack_size(CORE_STACK_BYTES).spawn(work)?;
            Ok((jobs, Arc::new(())))
        };
        (0..THREADS).map(start).collect::<Result<_>>().map(Workers)
    }

    /// Runs a plan of one slice as if in `here`. Dropping the future stops it.
    pub async fn run(
        &self,
        optimized: &Arc<Optimized>,
        here: &dyn Environment,
        analyze: bool,
    ) -> Result<Report> {
        let (jobs, token) =
            self.0.iter().min_by_key(|(_, token)| Arc::strong_count(token)).expect("there are threads");
        let ((requests, mut inbox), mut client) = (mpsc::channel(1), here.send()?.remove(0));
        let (settings, parameters) = (here.settings().clone(), here.parameters().into());
        let _ = jobs.send(Job {
            optimized: optimized.clone(),
            settings,
            parameters,
            analyze,
            requests,
            _token: token.clone(),
        });
        loop {
            match inbox.recv().await.ok_or_else(|| Error::internal("a query failed on a worker thread"))? {
                Request::Done(outcome) => return outcome,
                Request::Rows(batch) => drop(client.send(batch).await?),
                Request::Call { function, args, arg_types, result, answer } => {
                    let call =
                        SessionCall { function: &function, args, arg_types: &arg_types, result: &result };
                    let _ = answer.send(here.call(call).await?);
                }
                Request::Read { source, columns, answer } => {
                    let (mut reader, mut batches) = (here.open_source(&source, &columns)?, vec![]);
                    while let Some(batch) = reader.next().await? {
                        batches.push(batch);
                    }
                    let _ = answer.send(batches);
                }
            }
        }
    }
}

async fn work(mut queue: mpsc::UnboundedReceiver<Job>, spill_area: Rc<SpillArea>) {
    let memory = MemoryBudget::new(MEMORY_BYTES);
    while let Some(job) = queue.recv().await {
        let remote =
            Remote { job, memory: memory.clone(), spill_area: spill_area.clone(), spools: Spools::default() };
        damson_reactor::spawn_local(remote.run()).detach();
    }
}

struct Remote {
    job: Job,
    memory: Rc<MemoryBudget>,
    spill_area: Rc<SpillArea>,
    spools: Spools,
}

impl Remote {
    async fn run(self) {
        let slice = run_slice(SliceId(0), &self.job.optimized.plan.slices[0], &self, self.job.analyze);
        tokio::select! {
            outcome = caught(slice) => drop(self.tell(Request::Done(outcome)).await),
            () = self.job.requests.closed() => {}
        }
    }

    async fn tell(&self, request: Request) -> Result<()> {
        self.job.requests.send(request).await.map_err(|_| abandoned())
    }

    async fn ask<T>(&self, request: impl FnOnce(oneshot::Sender<T>) -> Request) -> Result<T> {
        let (answer, answered) = oneshot::channel();
        self.tell(request(answer)).await?;
        answered.await.map_err(|_| abandoned())
    }
}

/// Nobody sees it.
fn abandoned() -> Error {
    Error::internal("the query was abandoned")
}

fn no_segments<T>() -> Result<T> {
    Err(Error::internal("a plan of one slice reaches no segment"))
}

impl Environment for Remote {
    fn segment(&self) -> Option<SegmentId> {
        None
    }

    fn settings(&self) -> &Settings {
        &self.job.settings
    }

    fn parameters(&self) -> &[Value] {
        &self.job.parameters
    }

    fn memory(&self) -> &Rc<MemoryBudget> {
        &self.memory
    }

    fn spools(&self) -> &Spools {
        &self.spools
    }

    fn pause(&self) -> Option<LocalBoxFuture<'_, ()>> {
        damson_reactor::should_yield().then(|| Box::pin(damson_reactor::yield_now()) as _)
    }

    fn tables(&self) -> Result<&dyn Tables> {
        no_segments()
    }

    fn receive(&self, _: SliceId, _: bool) -> Result<Vec<Box<dyn Reader + '_>>> {
        no_segments()
    }

    fn close_motion(&self, _: SliceId) {}

    fn send(&self) -> Result<Vec<Box<dyn Writer + '_>>> {
        Ok(vec![Box::new(self)])
    }

    fn bucket_map(&self, _: u32) -> Result<Rc<[SegmentId]>> {
        no_segments()
    }

    fn open_source<'a>(&'a self, source: &'a Source, columns: &'a [Column]) -> Result<Box<dyn Reader + 'a>> {
        let read =
            self.ask(|answer| Request::Read { source: source.clone(), columns: columns.into(), answer });
        Ok(Box::new(Fetched { unread: Some(Box::pin(read)), batches: Default::default() }))
    }

    fn call<'a>(
        &'a self,
        SessionCall { function, args, arg_types, result }: SessionCall<'a>,
    ) -> Pending<'a, ArrayRef> {
        let (function, arg_types, result) = (function.clone(), arg_types.into(), result.clone());
        Box::pin(self.ask(|answer| Request::Call { function, args, arg_types, result, answer }))
    }

    fn spill_file(&self) -> Pending<'_, Box<dyn SpillFile>> {
        Box::pin(async { Ok(Box::new(self.spill_area.create().await?) as _) })
    }
}

impl Writer for &Remote {
    fn send(&mut self, batch: Batch) -> Pending<'_, Flow> {
        Box::pin(async { self.tell(Request::Rows(batch)).await.map(|()| Flow::More) })
    }

    fn finish(&mut self) -> Pending<'_, ()> {
        Box::pin(ready(Ok(())))
    }
}

struct Fetched<'a> {
    unread: Option<Pending<'a, Vec<Batch>>>,
    batches: std::vec::IntoIter<Batch>,
}

impl Reader for Fetched<'_> {
    fn next(&mut self) -> Pending<'_, Option<Batch>> {
        Box::pin(async {
            if let Some(read) = self.unread.take() {
                self.batches = read.await?.into_iter();
            }
            Ok(self.batches.next())
        })
    }
}
