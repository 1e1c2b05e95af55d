//! Rewrites that pay whatever the data is like.

mod fold;
mod narrow_shared;
mod normalize;
mod postpone;
mod prune;
mod push_down;
mod quantified;
mod repeated;
mod scalars;
mod unique;
mod unnest;

use damson_catalog::Catalog;
use damson_types::Result;

use self::fold::Folder;
use crate::Execution;
use crate::tree::Forest;

/// Afterwards no join's right input reads its left input's columns.
pub fn rewrite(forest: &mut Forest, catalog: &Catalog, execution: Option<Execution>) -> Result<()> {
    let folder = Folder::new(execution, forest.client_parameters);
    scalars::hoist(forest);
    let correlated = forest.subplans().any(|plan| unnest::is_correlated(&plan.root));
    let simplify = |forest: &mut Forest, keep_key_ids: bool| {
        let mut ids = std::mem::take(&mut forest.ids);
        for plan in forest.subplans() {
            normalize::normalize(&mut plan.root, &folder, keep_key_ids);
            plan.root = push_down::push_down(plan.root.take(), catalog, &folder, &mut ids);
        }
        forest.ids = ids;
    };
    if correlated {
        simplify(forest, false);
        unnest::unnest(forest)?;
    }
    simplify(forest, true);
    if quantified::simplify_tests(forest) {
        simplify(forest, true);
    }
    let mut ids = std::mem::take(&mut forest.ids);
    narrow_shared::narrow_shared(forest, |mut root| {
        normalize::normalize(&mut root, &folder, true);
        push_down::push_down(root, catalog, &folder, &mut ids)
    });
    forest.ids = ids;
    forest.subplans().for_each(|plan| plan.root.rewrite(&mut postpone::postpone_projections));
    prune::prune(forest, catalog);
    repeated::share_repeated(forest);
    Ok(())
}
