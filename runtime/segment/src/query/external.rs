//! This segment's share of an external table. Its files are read and written on a helper thread.

use arrow_buffer::BooleanBuffer;
use damson_executor::{Inserter, Pending, Reader};
use damson_formats::external::{Scan, Sink, Site};
use damson_reactor::blocking;
use damson_types::copy::{ExternalScan, ExternalTable};
use damson_types::ids::{SegmentId, SliceId};
use damson_types::{Batch, Result};

use super::PlanRun;
use crate::replica::Replica;

fn site(replica: &Replica, segments: impl Iterator<Item = SegmentId>) -> Site {
    let (topology, segments) = (replica.core.topology(), segments.collect::<Vec<_>>());
    let hosts = segments.iter().map(|segment| topology.host(topology.segment(*segment).primary.host));
    Site {
        segment: segments.partition_point(|segment| *segment < replica.id),
        hosts: hosts.map(|host| (host.name.clone(), host.address.machine.clone())).collect(),
        machine_name: std::fs::read_to_string("/proc/sys/kernel/hostname")
            .unwrap_or_default()
            .trim()
            .to_owned(),
    }
}

pub struct ExternalReader<'a> {
    run: &'a PlanRun,
    /// Away while a helper has it, and at the end.
    scan: Option<Scan>,
    parsed: std::vec::IntoIter<Batch>,
}

impl<'a> ExternalReader<'a> {
    pub fn new(run: &'a PlanRun, slice: SliceId, spec: &ExternalScan) -> Result<ExternalReader<'a>> {
        let site = site(&run.session().primary.replica, run.motions.gangs().members(slice).iter().flatten());
        Ok(ExternalReader {
            run,
            scan: Some(Scan::new(spec.clone(), site, run.settings.context()?)),
            parsed: Default::default(),
        })
    }
}

impl Reader for ExternalReader<'_> {
    fn next(&mut self) -> Pending<'_, Option<Batch>> {
        Box::pin(async {
            loop {
                if let Some(batch) = self.parsed.next() {
                    self.run.progress.on_read(batch.rows);
                    return Ok(Some(batch));
                }
                let Some(mut scan) = self.scan.take() else { return Ok(None) };
                let (batches, mut scan) = blocking(move || (scan.step(), scan)).await;
                self.run.copy.add_rejected(scan.take_rejected());
                if let Some(batches) = batches? {
                    (self.scan, self.parsed) = (Some(scan), batches.into_iter());
                }
            }
        })
    }
}

/// Its sink is away while a helper has it.
pub struct ExternalInserter(Option<Sink>);

impl ExternalInserter {
    pub fn new(
        replica: &Replica,
        table: &ExternalTable,
        context: damson_types::text::Context,
    ) -> Result<ExternalInserter> {
        Ok(ExternalInserter(Some(Sink::open(
            table.clone(),
            &site(replica, replica.core.topology().segment_ids()),
            context,
        )?)))
    }

    async fn with_sink(&mut self, work: impl FnOnce(&mut Sink) -> Result<()> + Send + 'static) -> Result<()> {
        let mut sink = self.0.take().expect("an inserter is not used after its future was dropped");
        let (outcome, sink) = blocking(move || (work(&mut sink), sink)).await;
        self.0 = Some(sink);
        outcome
    }
}

impl Inserter for ExternalInserter {
    fn insert(&mut self, batch: Batch) -> Pending<'_, Option<BooleanBuffer>> {
        Box::pin(async { self.with_sink(move |sink| sink.write(&batch)).await.map(|()| None) })
    }

    fn finish(&mut self) -> Pending<'_, ()> {
        Box::pin(self.with_sink(Sink::flush))
    }
}
