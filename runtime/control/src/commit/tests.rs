//! One case for each interleaving that the coordinator must close.

use super::*;

const A: SegmentId = SegmentId(0);
const B: SegmentId = SegmentId(1);
const T: TransactionId = TransactionId(7);
const FIRST: CommitNumber = CommitNumber(1);

fn actions(coordinator: &mut Coordinator) -> Vec<Action> {
    std::iter::from_fn(|| coordinator.poll_action()).collect()
}

fn commit_at(segment: SegmentId) -> Action {
    Action::Commit { segment, transaction: T, number: FIRST }
}

fn abort_at(segment: SegmentId) -> Action {
    Action::Abort { segment, transaction: T }
}

fn writing_on_both() -> Coordinator {
    let mut coordinator = Coordinator::new(CommitNumber(0), []);
    for segment in [A, B] {
        coordinator.on_connected(segment, &[]);
        coordinator.enlist(T, segment).unwrap();
    }
    coordinator
}

fn being_logged() -> Coordinator {
    let mut coordinator = writing_on_both();
    coordinator.commit(T);
    coordinator.on_vote(T, A, Ok(()));
    assert_eq!(actions(&mut coordinator), [A, B].map(|segment| Action::Prepare { segment, transaction: T }));
    coordinator.on_vote(T, B, Ok(()));
    let record = Record { number: FIRST, transaction: T, writers: vec![A, B] };
    assert_eq!(actions(&mut coordinator), [Action::Log(record)]);
    coordinator
}

#[test]
fn a_commit_is_seen_once_logged_and_forgotten_once_durable_everywhere() {
    let mut coordinator = being_logged();
    assert_eq!(coordinator.snapshot(), CommitNumber(0));
    coordinator.on_logged(FIRST);
    let finish = Action::Finish { transaction: T, outcome: Ok(FIRST) };
    assert_eq!(actions(&mut coordinator), [commit_at(A), commit_at(B), finish]);
    assert_eq!(coordinator.snapshot(), FIRST);
    coordinator.on_durable(A, FIRST);
    assert_eq!(actions(&mut coordinator), []);
    coordinator.on_durable(B, FIRST);
    assert_eq!(actions(&mut coordinator), [Action::Forget(FIRST)]);
}

#[test]
fn a_segment_that_returns_during_logging_keeps_its_prepared_work() {
    let mut coordinator = being_logged();
    coordinator.on_connected(B, &[T]);
    assert_eq!(actions(&mut coordinator), []);
    coordinator.on_logged(FIRST);
    assert!(actions(&mut coordinator).contains(&commit_at(B)));
}

#[test]
fn a_lost_writer_dooms_the_transaction_even_after_it_returns() {
    let mut coordinator = writing_on_both();
    coordinator.on_vote(T, B, Ok(()));
    coordinator.on_connected(B, &[T]);
    assert_eq!(actions(&mut coordinator), [abort_at(A), abort_at(B)]);
    assert_eq!(coordinator.enlist(T, B), Err(lost(B)));
    coordinator.commit(T);
    assert_eq!(actions(&mut coordinator), [Action::Finish { transaction: T, outcome: Err(lost(B)) }]);
}

#[test]
fn a_restarted_master_commits_what_it_logged_and_aborts_the_rest() {
    let mut coordinator =
        Coordinator::new(FIRST, [Record { number: FIRST, transaction: T, writers: vec![A] }]);
    let unknown = TransactionId(8);
    coordinator.on_connected(A, &[T, unknown]);
    assert_eq!(actions(&mut coordinator), [Action::Abort { segment: A, transaction: unknown }, commit_at(A)]);
}

#[test]
fn a_record_that_missed_the_log_aborts() {
    let mut coordinator = being_logged();
    let error = Error::new(SqlState::DISK_FULL, "full");
    coordinator.on_not_logged(FIRST, error.clone());
    let finish = Action::Finish { transaction: T, outcome: Err(error) };
    assert_eq!(actions(&mut coordinator), [abort_at(A), abort_at(B), finish]);
}

#[test]
fn a_vote_that_came_with_the_statement_saves_a_round_trip() {
    let mut coordinator = writing_on_both();
    coordinator.withdraw(T, B);
    coordinator.on_vote(T, A, Ok(()));
    coordinator.commit(T);
    assert_eq!(
        actions(&mut coordinator),
        [Action::Log(Record { number: FIRST, transaction: T, writers: vec![A] })]
    );
}
