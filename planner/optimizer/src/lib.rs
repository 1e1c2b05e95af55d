//! Rewrites, estimates, join order, motions and slices.

mod column_set;
mod estimate;
mod forms;
mod lower;
mod partition;
mod physical;
mod rewrite;
mod scalar;
mod slice;
mod tree;
mod verify;

use std::sync::Arc;

use damson_catalog::{Catalog, Object};
use damson_expr::Settings;
use damson_plan::explain::{ColumnNames, Explain};
use damson_plan::logical::Query;
use damson_plan::sliced::Plan;
use damson_types::{Result, Value};

/// What a plan depends on, besides its query.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub catalog: &'a Catalog,
    pub segments: u16,
    /// The newest version of the bucket map.
    pub map_version: u32,
    /// Given for a plan that runs once. Without it, the plan holds for any parameters, time and time zone.
    pub execution: Option<Execution<'a>>,
}

/// What is known of the one execution of a plan.
#[derive(Clone, Copy)]
pub struct Execution<'a> {
    pub settings: &'a Settings,
    pub parameters: &'a [Value],
}

#[derive(Clone, Debug)]
pub struct Optimized {
    /// The root of slice 0 has the columns of `Query::output`, in order.
    pub plan: Plan,
    pub names: ColumnNames,
    /// False if knowing the parameters might give a much better plan, so that it pays to plan each execution.
    pub reusable: bool,
}

fn rewritten(query: Query, catalog: &Catalog, execution: Option<Execution>) -> Result<tree::Forest> {
    let mut forest = lower::lower(query, catalog)?;
    rewrite::rewrite(&mut forest, catalog, execution)?;
    Ok(forest)
}

/// The tables and partitions whose statistics `optimize` reads, each once. Pruned partitions are not among them.
pub fn tables_read(
    query: Query,
    catalog: &Catalog,
    execution: Option<Execution>,
) -> Result<Vec<Arc<Object>>> {
    let mut tables = vec![];
    for plan in rewritten(query, catalog, execution)?.subplans() {
        tables.extend(partition::leaves_read(catalog, &plan.root).into_iter().cloned());
    }
    tables.sort_unstable_by_key(|table| table.oid);
    tables.dedup_by_key(|table| table.oid);
    Ok(tables)
}

pub fn optimize(query: Query, context: &Context) -> Result<Optimized> {
    let chosen = physical::choose(rewritten(query, context.catalog, context.execution)?, context)?;
    let plan = slice::slice(&chosen, context.segments)?;
    if context.segments > 1 {
        let explain = Explain {
            plan: &plan,
            names: &chosen.names,
            segments: context.segments,
            costs: false,
            verbose: false,
            runs: None,
        };
        verify::verify(&plan, &chosen.policies, chosen.column_count)
            .map_err(|error| error.detail(explain.lines().join("\n")))?;
    }
    Ok(Optimized { plan, names: chosen.names, reusable: chosen.reusable })
}
