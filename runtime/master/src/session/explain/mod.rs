//! `EXPLAIN` and `EXPLAIN ANALYZE`.

mod json;

use std::rc::Rc;
use std::time::Instant;

use damson_plan::explain::Explain;
use damson_sql::{Command, ExplainOptions, ResultColumn, Statement, Step};
use damson_types::{Error, Result, Type, Value};

use super::{Prepared, Session};
use crate::query::{Columns, Completion, Planned, Rows};

pub fn columns(options: &ExplainOptions) -> Columns {
    let ty = if options.json { Type::Json } else { Type::Text };
    [ResultColumn { name: "QUERY PLAN".into(), ty, origin: None }].into()
}

impl Session {
    pub(super) async fn explain(
        self: &Rc<Self>,
        options: &ExplainOptions,
        prepared: &Rc<Prepared>,
        parameters: Rc<[Value]>,
    ) -> Result<Rows> {
        match prepared.command() {
            Some(Command::Execute { name, arguments }) => {
                let (target, arguments) =
                    self.resolve_execute(name, arguments.as_ref(), prepared, parameters).await?;
                return Box::pin(self.explain(options, &target, arguments)).await;
            }
            Some(Command::Declare { query, .. }) => {
                return Box::pin(self.explain(options, prepared.inner(query), parameters)).await;
            }
            Some(_) => return Err(Error::unsupported("EXPLAIN of this statement")),
            None => {}
        }
        let started = Instant::now();
        let (compiled, newest) = self.compile(prepared).await?;
        let (query, catalog, changes) = match &compiled.bound.statement {
            Statement::Query(query) => (query, &*compiled.catalog, &[][..]),
            Statement::Ddl(ddl)
                if let ([Step::Write { query, catalog, .. }], None) = (&ddl.steps[..], ddl.role) =>
            {
                (query, catalog, &ddl.changes[..])
            }
            _ => return Err(Error::unsupported("EXPLAIN of this statement")),
        };
        let (planned, execution) = if options.analyze {
            self.admit(prepared, &compiled, &parameters)?;
            self.change_catalog(changes)?;
            let execution =
                self.execution(query, catalog, &parameters, self.statement_snapshot(newest)).await?;
            (execution.planned.clone(), Some(execution))
        } else {
            (Planned::new(self, query.clone(), catalog, Some(&parameters), false).await?, None)
        };
        let mut times = vec![("Planning", started.elapsed())];
        let mut runs = None;
        if let Some(mut execution) = execution {
            execution.analyze = true;
            let started = Instant::now();
            runs = Some(execution.run(None).await?.runs);
            times.push(("Execution", started.elapsed()));
        }
        let (plan, names, segments) = (&planned.optimized.plan, &planned.optimized.names, planned.segments);
        let mut lines = Explain {
            plan,
            names,
            segments,
            costs: options.costs,
            verbose: options.verbose,
            runs: runs.as_deref(),
        }
        .lines();
        let times = times.iter().filter(|_| options.summary);
        let times =
            times.map(|(phase, time)| (format!("{phase} Time"), format!("{:.3}", time.as_secs_f64() * 1e3)));
        if options.json {
            lines = vec![json::document(&lines, times)];
        } else {
            lines.extend(times.map(|(name, millis)| format!("{name}: {millis} ms")));
        }
        let lines: Vec<_> = lines.into_iter().map(|line| vec![Value::Text(line)]).collect();
        Ok(Rows::of_values(columns(options), &lines, Completion::plain("EXPLAIN")))
    }
}
