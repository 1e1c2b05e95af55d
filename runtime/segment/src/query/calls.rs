//! Functions that only the master can run.

use std::cell::{Cell, RefCell};

use damson_control::message::{Call, FromSegment};
use damson_control::stream::Outbox;
use damson_expr::eval::SessionCall;
use damson_interconnect::frame;
use damson_types::ids::QueryId;
use damson_types::{ArrayRef, Error, Result};
use futures::channel::oneshot;

type Answer = Result<Vec<u8>>;

/// The calls that await an answer: at most one for each slice.
#[derive(Default)]
pub struct Calls {
    made: Cell<u32>,
    waiting: RefCell<Vec<(u32, oneshot::Sender<Answer>)>>,
}

impl Calls {
    pub async fn make(
        &self,
        outbox: &Outbox<FromSegment>,
        query: QueryId,
        call: SessionCall<'_>,
    ) -> Result<ArrayRef> {
        let number = self.made.replace(self.made.get().wrapping_add(1));
        outbox.try_send(&FromSegment::Call(Call {
            query,
            call: number,
            function: call.function.clone(),
            args: frame::encode(&call.args)?,
            arg_types: call.arg_types.to_vec(),
            result: call.result.clone(),
        }))?;
        let (sender, answer) = oneshot::channel();
        self.waiting.borrow_mut().push((number, sender));
        let unanswered =
            || Error::internal(format!("the master did not answer a call of {}", call.function.name));
        let bytes = answer.await.map_err(|_| unanswered())??;
        frame::decode(bytes.into())?.columns.pop().ok_or_else(unanswered)
    }

    pub fn has_called(&self) -> bool {
        self.made.get() > 0
    }

    pub fn answer(&self, number: u32, answer: Answer) {
        if let Some((_, caller)) =
            self.waiting.borrow_mut().extract_if(.., |(made, _)| *made == number).next()
        {
            let _ = caller.send(answer);
        }
    }
}
