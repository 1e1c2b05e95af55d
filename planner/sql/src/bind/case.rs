//! The expressions that evaluate only some of their parts: `CASE`, `coalesce` and Greenplum's `decode`.

use damson_expr::{CastKind, Comparison, Expr, ExprKind, resolve};
use damson_types::{Result, Type};
use sqlparser::ast;

use super::Binder;
use super::compare::not_distinct;
use super::expr::known;

/// What `CASE` compares with each `WHEN`, and how.
type Subject<'s> = (&'s ast::Expr, fn(Expr, Expr) -> Result<Expr>);

impl Binder<'_> {
    pub(super) fn case(
        &mut self,
        operand: Option<&ast::Expr>,
        arms: &[ast::CaseWhen],
        otherwise: Option<&ast::Expr>,
    ) -> Result<Expr> {
        let subject = operand
            .map(|operand| -> Subject { (operand, |left, right| resolve::operator("=", vec![left, right])) });
        self.choice(subject, arms.iter().map(|arm| [&arm.condition, &arm.result]).collect(), otherwise)
    }

    /// `decode(value, match, result, ... [, otherwise])`, in which NULL matches NULL.
    pub(super) fn decode(&mut self, items: &[&ast::Expr]) -> Result<Expr> {
        let (arms, otherwise) = items[1..].as_chunks();
        self.choice(Some((items[0], not_distinct)), arms.to_vec(), otherwise.first().copied())
    }

    fn choice(
        &mut self,
        subject: Option<Subject>,
        arms: Vec<[&ast::Expr; 2]>,
        otherwise: Option<&ast::Expr>,
    ) -> Result<Expr> {
        let operand = subject
            .map(|(operand, _)| self.expr(operand).and_then(known).and_then(|expr| self.share(expr)))
            .transpose()?;
        let (mut conditions, mut results) = (vec![], vec![]);
        for [condition, result] in arms {
            let condition = self.case_part(&conditions, None, |binder| {
                match (operand.clone().zip(subject), condition) {
                    (Some((operand, _)), ast::Expr::Prefixed { prefix, value }) if prefix.value == "is" => {
                        not_distinct(operand, binder.expr(value)?)
                    }
                    (Some((operand, (_, matches))), _) => matches(operand, binder.expr(condition)?),
                    (None, _) => binder.condition(condition, "CASE/WHEN"),
                }
            })?;
            results.push(self.case_part(&conditions, Some(&condition), |binder| binder.expr(result))?);
            conditions.push(condition);
        }
        let otherwise =
            otherwise.map(|otherwise| self.case_part(&conditions, None, |binder| binder.expr(otherwise)));
        let otherwise = otherwise.unwrap_or(Ok(Expr::null(Type::Unknown)))?;
        // PostgreSQL lets ELSE choose the type first.
        let ty =
            resolve::common_type("CASE", [&otherwise].into_iter().chain(&results).map(|result| &result.ty))?;
        let mut args = vec![];
        for (condition, result) in conditions.into_iter().zip(results) {
            args.extend([condition, resolve::coerce(result, &ty, CastKind::Implicit)?]);
        }
        args.push(resolve::coerce(otherwise, &ty, CastKind::Implicit)?);
        Ok(Expr::new(ExprKind::Case, args, ty))
    }

    /// Binds a part of a `CASE` that is reached when no condition in `failed` is true, and `held` is.
    fn case_part(
        &mut self,
        failed: &[Expr],
        held: Option<&Expr>,
        bind: impl FnOnce(&mut Self) -> Result<Expr>,
    ) -> Result<Expr> {
        let untrue =
            |condition: &Expr| condition.clone().compare(Comparison::Same, Expr::boolean(true)).negated();
        self.guarded(|| Expr::all(failed.iter().map(untrue).chain(held.cloned())), bind)
    }

    /// Each argument is reached only if those before it are NULL.
    pub(super) fn coalesce(&mut self, items: &[&ast::Expr]) -> Result<Expr> {
        let mut args: Vec<Expr> = vec![];
        for item in items {
            let typed = || args.iter().filter(|arg| arg.ty != Type::Unknown);
            let arg = self
                .guarded(|| Expr::all(typed().cloned().map(Expr::null_test)), |binder| binder.expr(item))?;
            args.push(arg);
        }
        resolve::function("coalesce", args)
    }
}
